"""The predictors that draw up plans. They run on the device alone, and learn from true readings.

All but `hold` are linear: each knot of a plan is a weighted sum of a few features of the recent
readings, in units of δ. Every predictor keeps a plan of its own and counts the messages that it
would have sent. The one with the fewest of late draws up the next real plan.
"""

from functools import cache

import numpy as np

from covey.filtering.plans import (
    AGES,
    HORIZON,
    KNOTS,
    ORIGIN,
    READING,
    VALUE,
    WIDTH,
    compiled,
    offset,
)

NAMES = ("hold", "trend", "shared", "lms-slow", "lms-medium", "lms-fast", "regression")
HOLD, TREND, SHARED, LMS, REGRESSION = 0, 1, 2, 3, 6
COUNT = len(NAMES)
FEATURES = 6
KEPT = 32  # readings; a power of two above the horizon

STEP_SHARES = (0.01, 0.05, 0.25)
"""Each LMS filter's step size, as a share of the paper's bound of one over the input's power."""

_LEVELS = (1 / 4, 1 / 16, 1 / 200)  # the rates of three moving averages
_FADE = 0.995  # of the counts, at each message
_LEAD = 1.0  # the messages that a predictor must have saved before it replaces `hold`
_CREDIT = 20.0  # the most that past savings count for
_RUN = 8  # whole numbers in a row, after which more are expected
_LARGEST = 1e6  # in δ: a wild reading must not overflow the sums

STATE = np.dtype(
    [
        ("delta", "f8"),
        ("inverse", "f8"),  # of δ, or 0
        ("finest", "f8"),
        ("grid", "i8"),  # and the δ that it is worth, while the readings are whole numbers
        ("reach", "f8"),
        ("whole", "i8"),  # how many of those have come in a row
        ("readings", "f8", KEPT),
        ("filled", "f8", KEPT),  # the same, with the last value in place of a missing one
        ("features", "f8", (KEPT, FEATURES)),
        ("moved", "i8", KEPT),  # whether `hold` would have sent
        ("levels", "f8", len(_LEVELS)),
        ("seen", "i8"),
        ("lessons", "i8"),
        ("power", "f8"),
        ("weights", "f8", (REGRESSION, FEATURES, KNOTS)),
        ("plans", "f8", (COUNT + 1, WIDTH)),  # the last is the one that the fog has
        ("ahead", "f8", KNOTS),  # room to rework a delayed plan
        ("costs", "f8", COUNT),
        ("debt", "f8"),  # messages sent beyond those that `hold` would have
        ("uses", "i8", COUNT),
    ]
)
"""One channel's memory."""


@cache
def trend() -> np.ndarray:
    """The weights of a slope that fades, which is also where learning starts."""
    weights, rise, total = np.zeros((FEATURES, KNOTS)), 1.0, 0.0
    for age in range(1, HORIZON + 1):
        rise *= 0.6
        total += rise
        if age in AGES:
            weights[2, AGES.index(age)] = total
    return weights


@compiled
def scaled(difference: float, inverse: float) -> float:
    """A difference in units of δ; or 0 if it is too wild to learn from."""
    size = difference * inverse
    return size if abs(size) < _LARGEST else 0.0


@compiled
def observe(own: np.void, now: int, value: float) -> None:
    """Take in a reading, and work out the features."""
    slot = now % KEPT
    own["readings"][slot] = value
    if value != value:
        value = own["filled"][(now - 1) % KEPT]
    elif own["seen"] == 0:
        for at in range(KEPT):
            own["filled"][at] = value
    own["seen"] += own["readings"][slot] == value
    own["filled"][slot] = value
    own["whole"] = own["whole"] + 1 if np.floor(value) == value else 0
    slope = scaled(value - own["filled"][(now - 1) % KEPT], own["inverse"])
    own["features"][slot, 0] = slope
    own["features"][slot, 1] = scaled(value - own["filled"][(now - 2) % KEPT], own["inverse"])
    own["features"][slot, 2] = max(-1.0, min(slope, 1.0))
    least = 1 / max(own["seen"], 1)
    for at in range(len(_LEVELS)):
        rate = max(_LEVELS[at], least)
        own["levels"][at] = own["levels"][at] * (1 - rate) + value * rate
        own["features"][slot, 3 + at] = scaled(value - own["levels"][at], own["inverse"])


@compiled
def outcome(own: np.void, then: int, knot: int) -> float:
    """The offset that a plan made at reading `then` should have had."""
    later = own["filled"][(then + AGES[knot]) % KEPT]
    return scaled(later - own["filled"][then % KEPT], own["inverse"])


@compiled
def adapt(own: np.void, then: int) -> None:
    """One Widrow-Hoff step of each LMS filter, on a reading whose future is now known."""
    slot, power = then % KEPT, 0.0
    for at in range(FEATURES):
        power += own["features"][slot, at] * own["features"][slot, at]
    own["lessons"] += 1
    own["power"] += (power - own["power"]) / min(own["lessons"], 64)
    # The mean power alone, as in the paper, would let one spike throw the weights far off.
    bound = 1 / (max(own["power"], power) + 1)
    for knot in range(KNOTS):
        wanted = outcome(own, then, knot)
        for which in range(len(STEP_SHARES)):
            error = wanted
            for at in range(FEATURES):
                error -= own["weights"][LMS + which, at, knot] * own["features"][slot, at]
            error *= STEP_SHARES[which] * bound
            for at in range(FEATURES):
                own["weights"][LMS + which, at, knot] += error * own["features"][slot, at]


@compiled
def draw_up(
    state: np.ndarray, solved: np.ndarray, channel: int, which: int, now: int, row: int
) -> None:
    """Put a predictor's plan, starting at the newest reading, in a row of the channel's plans."""
    own, slot = state[channel], now % KEPT
    own["plans"][row, READING] = now
    own["plans"][row, VALUE] = own["readings"][slot]
    for knot in range(KNOTS):
        total = 0.0
        if which == REGRESSION:
            column = channel * KNOTS + knot
            for other in range(len(state)):
                part = 0.0
                for at in range(FEATURES):
                    weight = solved[column, other * FEATURES + at]
                    part += weight * state[other]["features"][slot, at]
                total += part
        elif which != HOLD:
            for at in range(FEATURES):
                total += own["weights"][which, at, knot] * own["features"][slot, at]
        own["plans"][row, ORIGIN + 1 + knot] = total * own["delta"]


@compiled
def on_grid(own: np.void) -> bool:
    """Whether the readings look like whole numbers."""
    return bool(own["whole"] >= _RUN)


@compiled
def missed(own: np.void, now: int, allowed: int) -> int:
    """Count a message for each predictor whose plan misses the newest reading; a bit for each."""
    value, misses = own["readings"][now % KEPT], 0
    reach = own["reach"] if on_grid(own) else own["delta"]
    for which in range(COUNT):
        error = abs(value - own["plans"][which, VALUE] - offset(own["plans"], which, now))
        misses |= (not (error <= own["delta"] or (which != HOLD and error < reach))) << which
    if now == 0:
        misses = allowed | 1
    elif value != value:
        misses = 0
    misses &= allowed | 1
    own["moved"][now % KEPT] = misses & 1 if own["delta"] else 0
    if misses and own["delta"]:
        own["debt"] = max(own["debt"] - (misses & 1), -_CREDIT)
        for which in range(COUNT):
            own["costs"][which] = own["costs"][which] * _FADE + (misses >> which & 1)
    return misses


@compiled
def best(own: np.void, allowed: int) -> int:
    """The allowed predictor with the fewest messages of late.

    On a stream that nothing can foretell, some predictor always leads by luck. So the more that
    leaving `hold` has cost, the greater the lead must be.
    """
    lead = _LEAD + max(own["debt"], 0.0)
    chosen, least = HOLD, np.inf
    for which in range(COUNT):
        cost = own["costs"][which] + (lead if which != HOLD else 0.0)
        if allowed >> which & 1 and cost < least:
            chosen, least = which, cost
    return chosen
