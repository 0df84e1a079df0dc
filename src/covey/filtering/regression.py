"""The predictor that uses all of a device's channels: ridge regression with a fading memory.

It is pulled towards the shared model, so it starts there. The loops are written out because a
BLAS would round differently from one processor to the next.
"""

import numpy as np

from covey.filtering.plans import KNOTS, compiled
from covey.filtering.predictors import FEATURES, KEPT, SHARED, outcome

_RIDGE = 8.0
_MEMORY = 1200  # lessons


@compiled
def add_lesson(
    state: np.ndarray, sums: np.ndarray, solved: np.ndarray, lesson: np.ndarray, then: int
) -> None:
    """Add one reading's features and outcomes to `sums`, which is `[XᵀX XᵀY]`'s upper part."""
    inputs, surprise = len(sums), 0.0
    for channel in range(len(state)):
        own = state[channel]
        for at in range(FEATURES):
            lesson[channel * FEATURES + at] = own["features"][then % KEPT, at]
        for knot in range(KNOTS):
            lesson[inputs + channel * KNOTS + knot] = outcome(own, then, knot)
    for channel in range(len(state)):
        near, far = channel * KNOTS, channel * KNOTS + 2
        soon, later = lesson[inputs + near], lesson[inputs + far]
        for at in range(np.uint64(inputs)):
            soon -= solved[near, at] * lesson[at]
            later -= solved[far, at] * lesson[at]
        surprise += soon * soon + later * later
    # A wide miss costs no more messages than a narrow one, so it must not rule the squared error.
    weight = 1 / (1 + surprise / len(state))
    for row in range(inputs):
        factor = weight * lesson[row]
        # Unsigned indices, from a multiple of 8, let the compiler use vector instructions.
        for column in range(np.uint64(row & ~7), np.uint64(len(lesson))):
            sums[row, column] += factor * lesson[column]


@compiled
def solve(state: np.ndarray, sums: np.ndarray, solved: np.ndarray) -> None:
    """Gaussian elimination. The matrix is positive definite, so it needs no pivoting."""
    inputs, width = sums.shape
    work = sums.copy()
    for row in range(inputs):
        work[row, row] += _RIDGE + 1e-9 * work[row, row]
        channel, at = divmod(row, FEATURES)
        for knot in range(KNOTS):
            shared = state[channel]["weights"][SHARED, at, knot]
            work[row, inputs + channel * KNOTS + knot] += _RIDGE * shared
    pivot = np.empty(width)
    for row in range(inputs):
        for column in range(np.uint64(row), np.uint64(width)):
            pivot[column] = work[row, column] / work[row, row]
        for below in range(row + 1, inputs):
            factor = work[row, below]
            for column in range(np.uint64(below), np.uint64(width)):
                work[below, column] -= factor * pivot[column]
    for row in range(inputs - 1, -1, -1):
        for column in range(np.uint64(inputs), np.uint64(width)):
            pivot[column] = work[row, column] / work[row, row]
            solved[int(column) - inputs, row] = pivot[column]
        for above in range(row):
            factor = work[above, row]
            for column in range(np.uint64(inputs), np.uint64(width)):
                work[above, column] -= factor * pivot[column]


@compiled
def refresh(state: np.ndarray, sums: np.ndarray, solved: np.ndarray, lessons: int) -> None:
    """Solve when it is due: often at first, then seldom enough to cost less than the lessons."""
    pause = max(4 * len(sums), 64)
    regular = lessons % pause == 0
    if regular or lessons & (lessons - 1) == 0:
        solve(state, sums, solved)
    if regular:
        keep = 1 - min(pause / _MEMORY, 0.15)
        for row in range(len(sums)):
            for column in range(sums.shape[1]):
                sums[row, column] *= keep
