"""The LIF recurrence on a CPU, compiled. Importing this loads Numba.

Arrays are `[sequences, time, neurons]`, so the innermost loops vectorise. Memory traffic sets the
speed, so the backward pass works the potentials out again, in place of reading stored ones.
"""

import numpy as np

from covey.compiling import compiler

_compiled = compiler(nogil=True)


@_compiled
def forward(currents: np.ndarray, thresholds: np.ndarray, beta: float, spikes: np.ndarray) -> None:
    """Fill in each step's spikes."""
    number = currents.dtype.type  # a bare constant would widen float32 to float64
    for sequence in range(len(currents)):
        kept = np.zeros_like(thresholds)
        for t in range(currents.shape[1]):
            row = spikes[sequence, t]
            _step(kept, currents[sequence, t], thresholds, number(beta), row)
            for i in range(len(row)):
                # The second term is 0, or NaN: a network that has diverged must not look silent.
                row[i] = number(row[i] >= 0) + (row[i] - row[i])


@_compiled
def backward(
    above: np.ndarray,
    currents: np.ndarray,
    thresholds: np.ndarray,
    beta: float,
    gamma: float,
    of_currents: np.ndarray,
    of_thresholds: np.ndarray,
) -> None:
    """From the gradients of the spikes, fill in those of the currents and add the thresholds'."""
    number = currents.dtype.type
    zero, leak, height = number(0), number(beta), number(gamma)
    fall, fired = height / thresholds, np.empty(currents.shape[1:], np.bool_)
    for sequence in range(len(currents)):
        own, kept = of_currents[sequence], np.zeros_like(thresholds)
        for t in range(len(own)):
            row, given, flags = own[t], above[sequence, t], fired[t]
            _step(kept, currents[sequence, t], thresholds, leak, row)
            for i in range(len(row)):
                flags[i] = row[i] >= 0
                row[i] = given[i] * max(zero, height - fall[i] * abs(row[i]))
                of_thresholds[i] -= row[i]
        for t in range(len(own) - 2, -1, -1):
            row, later, flags = own[t], own[t + 1], fired[t]
            for i in range(len(row)):
                row[i] += (zero if flags[i] else leak) * later[i]


@_compiled
def _step(
    kept: np.ndarray, current: np.ndarray, thresholds: np.ndarray, beta: float, excess: np.ndarray
) -> None:
    """Fill in how far each potential is above its threshold, and what the next step keeps."""
    zero = kept.dtype.type(0)
    for i in range(len(kept)):
        potential = kept[i] + current[i]
        excess[i] = over = potential - thresholds[i]
        kept[i] = zero if over >= 0 else beta * potential
