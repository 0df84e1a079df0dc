"""The arithmetic that the device and the fog share. Importing this loads Numba.

A message gives a channel a plan: one exact reading, and the course that the device expects from
there, as offsets at a few ages. Both sides read the value of any later reading off that plan.

Offsets are small integers times a power of two, and the ages lie powers of two apart. So all is
exact but the last addition, which IEEE 754 rounds one way on every processor, fused or not. Nothing
carries over from one plan to the next, so there is nothing that could drift.
"""

import numpy as np

from covey.compiling import compiler

AGES = (1, 2, 3, 5, 9, 25)
KNOTS = len(AGES)
HORIZON = AGES[-1]
LARGEST_OFFSET = 127  # in steps
LARGEST_EXPONENT = 1000

# A plan is a row of floats. ORIGIN is the offset at age 0, and the knots follow it.
CHANNEL, READING, VALUE, STEP, GRID, ORIGIN = range(6)
WIDTH = ORIGIN + 1 + KNOTS

# What a plan's offsets are rounded to: nothing, whole numbers, or the points midway between them.
FREE, WHOLE, MIDWAY = range(3)

# What was sent for one reading of one channel.
SILENT, BARE, PLANNED = range(3)

_PLACE = np.interp(np.arange(HORIZON + 1), (0, *AGES), np.arange(KNOTS + 1))
_BEFORE = np.minimum(_PLACE.astype(np.uint64), KNOTS - 1)
_BEYOND = _PLACE - _BEFORE
_LARGEST_STEP = 2.0**LARGEST_EXPONENT
_WIDEST_ON_GRID = 1024  # past this δ, one more number is no gain

# Without fast-math, Numba neither fuses nor reorders floating-point operations.
compiled = compiler(fastmath=False, forceinline=True)


def grid_for(delta: float) -> tuple[int, float]:
    """For readings that are whole numbers: the grid on which ±δ holds most, and half that many.

    Off the grid it holds 2δ of them on average, so the grid does what a wider δ would.

    >>> grid_for(5.0) == (WHOLE, 5.5), grid_for(4.6) == (MIDWAY, 5.0)
    (True, True)
    """
    if not 0 < delta < _WIDEST_ON_GRID:
        return FREE, delta
    held = int(2 * delta) + 1
    return WHOLE if held % 2 else MIDWAY, held / 2


@compiled
def offset(plans: np.ndarray, row: int, reading: int) -> float:
    """How far the plan in this row has moved by a reading. Past the horizon it is level."""
    age = min(reading - int(plans[row, READING]), HORIZON)
    at = ORIGIN + int(_BEFORE[age])
    return plans[row, at] + (plans[row, at + 1] - plans[row, at]) * _BEYOND[age]


@compiled
def expected(plans: np.ndarray, row: int, reading: int) -> float:
    """The value that the plan in this row gives a reading."""
    moved = offset(plans, row, reading)
    if plans[row, GRID] != FREE and reading != plans[row, READING]:
        moved = np.floor(moved + 0.5) if plans[row, GRID] == WHOLE else np.floor(moved) + 0.5
    return plans[row, VALUE] + moved


@compiled
def within(value: float, estimate: float, delta: float) -> bool:
    """Whether the exact distance is at most `delta`. NaN is a missing value, near only to NaN."""
    distance = value - estimate
    if abs(distance) < delta:
        return True
    if abs(distance) == delta:  # rounding may have pulled it in: Knuth's two-sum tells
        part = distance - value
        lost = (value - (distance - part)) + (-estimate - part)
        return lost == 0 or (lost < 0) == (distance > 0)
    return value != value and estimate != estimate


@compiled
def round_off(plans: np.ndarray, row: int, finest: float, grid: int) -> None:
    """Round a plan's offsets to what a message can hold. `finest` is a power of two."""
    largest = 0.0
    for at in range(ORIGIN + 1, WIDTH):
        size = abs(plans[row, at])
        largest = max(largest, size) if size == size else np.inf
    step = finest
    if largest <= finest / 2 or largest > LARGEST_OFFSET * _LARGEST_STEP:
        step = 0.0
    while step and largest > LARGEST_OFFSET * step:
        step *= 2
    plans[row, STEP], plans[row, GRID] = step, grid if step else FREE
    inverse = 1 / step if step else 0.0
    for at in range(ORIGIN + 1, WIDTH):
        plans[row, at] = np.rint(plans[row, at] * inverse) * step + 0.0 if step else 0.0


@compiled
def follow(
    plans: np.ndarray, sent: np.ndarray, first: int, values: np.ndarray, kinds: np.ndarray
) -> None:
    """The fog's side: fill in `values` from reading `first` on, taking up the plans in `sent`."""
    taken = 0
    for row in range(len(values)):
        while taken < len(sent) and sent[taken, READING] == first + row:
            channel = int(sent[taken, CHANNEL])
            for at in range(WIDTH):
                plans[channel, at] = sent[taken, at]
            kinds[row, channel] = PLANNED if sent[taken, STEP] else BARE
            taken += 1
        for channel in range(len(plans)):
            values[row, channel] = expected(plans, channel, first + row)
