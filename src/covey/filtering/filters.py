"""The device's decision, reading by reading: stay silent, or send a new plan (Algorithm 1)."""

import math
from collections.abc import Sequence

import numpy as np

from covey.filtering import predictors
from covey.filtering.plans import (
    AGES,
    CHANNEL,
    FREE,
    HORIZON,
    KNOTS,
    LARGEST_EXPONENT,
    ORIGIN,
    READING,
    VALUE,
    WIDTH,
    compiled,
    expected,
    grid_for,
    offset,
    round_off,
    within,
)
from covey.filtering.predictors import (
    COUNT,
    FEATURES,
    KEPT,
    LMS,
    REGRESSION,
    SHARED,
    adapt,
    best,
    draw_up,
    missed,
    observe,
    on_grid,
)
from covey.filtering.regression import add_lesson, refresh, solve

_LEARNERS = (1 << REGRESSION) - (1 << LMS)


class Filter:
    """One device's channels. `Device` feeds it a row at a time, and a replay many."""

    def __init__(self, channels: int, allowed: Sequence[str], delay: int) -> None:
        self.state = np.zeros(channels, predictors.STATE)
        self.state["weights"][:, 1:] = predictors.trend()
        self.state["plans"][:, :, CHANNEL] = np.arange(channels)[:, None]
        self.fed = 0
        self._delay = delay
        self._allowed = sum(1 << predictors.NAMES.index(name) for name in set(allowed))
        self._sums = np.zeros((channels * FEATURES, channels * (FEATURES + KNOTS)))
        self._solved = np.zeros((channels * KNOTS, channels * FEATURES))
        self._lessons = 0
        solve(self.state, self._sums, self._solved)

    def feed(self, rows: np.ndarray, everything: bool = False) -> np.ndarray:
        """The plans to send. With `everything`, the first decision sends every channel."""
        sent = np.empty((rows.size, WIDTH))
        count, self._lessons = _feed(
            self.state,
            self._sums,
            self._solved,
            rows,
            sent,
            self.fed,
            self._lessons,
            self._allowed,
            self._delay,
            everything,
        )
        self.fed += len(rows)
        return sent[:count]

    def set_delta(self, delta: np.ndarray) -> None:
        """Each channel's δ, from the next decision on."""
        self.state["delta"] = delta
        self.state["inverse"] = [1 / it if it else 0.0 for it in delta.tolist()]
        self.state["grid"], self.state["reach"] = zip(*map(grid_for, delta.tolist()), strict=True)
        exponents = (math.frexp(it)[1] - 5 for it in delta.tolist())  # for about δ/24
        self.state["finest"] = [
            math.ldexp(1, max(-LARGEST_EXPONENT, min(it, LARGEST_EXPONENT))) for it in exponents
        ]

    def model(self) -> tuple[np.ndarray, np.ndarray]:
        """For each channel, the best LMS filter's weights and how many steps it has taken."""
        chosen = LMS + self.state["costs"][:, LMS:REGRESSION].argmin(axis=1)
        return self.state["weights"][np.arange(len(chosen)), chosen], self.state["lessons"].copy()

    def adopt(self, channel: int, weights: np.ndarray) -> None:
        """Take the fog's averaged model. Filters that have not begun to learn start from it."""
        untaught = not self.state["lessons"][channel]
        self.state["weights"][channel, SHARED : REGRESSION if untaught else LMS] = weights


@compiled
def _feed(
    state: np.ndarray,
    sums: np.ndarray,
    solved: np.ndarray,
    rows: np.ndarray,
    sent: np.ndarray,
    fed: int,
    lessons: int,
    allowed: int,
    delay: int,
    everything: bool,
) -> tuple[int, int]:
    count, lesson = 0, np.empty(sums.shape[1])
    for row in range(len(rows)):
        now, moved = fed + row, False
        then = now - HORIZON
        for channel in range(len(state)):
            own = state[channel]
            observe(own, now, rows[row, channel])
            # Plans are drawn up where a stream moves, so that is where the predictors learn.
            if then > 0 and own["moved"][then % KEPT]:
                moved = True
                if allowed & _LEARNERS:
                    adapt(own, then)
        if moved and allowed >> REGRESSION:
            lessons += 1
            add_lesson(state, sums, solved, lesson, then)
            refresh(state, sums, solved, lessons)
        for channel in range(len(state)):
            own = state[channel]
            misses = missed(own, now, allowed)
            if misses:
                for which in range(COUNT):
                    if misses >> which & 1:
                        draw_up(state, solved, channel, which, now, which)
            due = now - delay
            if due < 0:
                continue
            value = own["readings"][due % KEPT]
            forced = due == 0 or (everything and row == 0)
            if not forced and within(value, expected(own["plans"], COUNT, due), own["delta"]):
                continue
            which = best(own, allowed)
            own["uses"][which] += 1
            own["debt"] += not forced and value == value and own["delta"] > 0
            if misses >> which & 1:  # it has just been drawn up
                for at in range(WIDTH):
                    own["plans"][COUNT, at] = own["plans"][which, at]
            else:
                draw_up(state, solved, channel, which, now, COUNT)
            if delay:
                _start_earlier(own, now, delay)
            finest = own["finest"] if value == value else np.inf
            round_off(own["plans"], COUNT, finest, own["grid"] if on_grid(own) else FREE)
            for at in range(WIDTH):
                sent[count, at] = own["plans"][COUNT, at]
            count += 1
    return count, lessons


@compiled
def _start_earlier(own: np.void, now: int, delay: int) -> None:
    """Move the plan's start back to the reading that is due, through the readings since."""
    due = now - delay
    value = own["readings"][due % KEPT]
    for knot in range(KNOTS):
        at = due + AGES[knot]
        later = own["filled"][min(at, now) % KEPT] + offset(own["plans"], COUNT, max(at, now))
        own["ahead"][knot] = later - value
    for knot in range(KNOTS):
        own["plans"][COUNT, ORIGIN + 1 + knot] = own["ahead"][knot]
    own["plans"][COUNT, READING] = due
    own["plans"][COUNT, VALUE] = value
