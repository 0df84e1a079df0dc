"""The LIF recurrence on a CPU, compiled. Importing this loads Numba.

Arrays are `[time, neurons]`. Time is the outer loop, so that the inner one vectorises.
"""

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def forward(
    currents: np.ndarray,
    thresholds: np.ndarray,
    beta: float,
    gamma: float,
    spikes: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Fill in each step's spikes, and the surrogate's slope at its potential."""
    number = currents.dtype.type  # a bare constant would widen float32 to float64
    zero, one, leak, height = number(0), number(1), number(beta), number(gamma)
    kept = np.zeros_like(thresholds)
    for t in range(len(currents)):
        for i in range(len(thresholds)):
            potential = kept[i] + currents[t, i]
            excess = potential - thresholds[i]
            # The second term is 0, or NaN: a network that has diverged must not look silent.
            spikes[t, i] = (one if excess >= zero else zero) + (excess - excess)
            slopes[t, i] = height * max(zero, one - abs(excess) / thresholds[i])
            kept[i] = zero if excess >= zero else leak * potential


@_compiled
def backward(
    of_spikes: np.ndarray,
    spikes: np.ndarray,
    slopes: np.ndarray,
    beta: float,
    of_currents: np.ndarray,
    of_thresholds: np.ndarray,
) -> None:
    """Fill in the gradients of the currents, and add those of the thresholds."""
    number = spikes.dtype.type
    one, leak = number(1), number(beta)
    later = np.zeros_like(of_thresholds)
    for t in range(len(spikes) - 1, -1, -1):
        for i in range(len(later)):
            direct = of_spikes[t, i] * slopes[t, i]
            later[i] = direct + leak * (one - spikes[t, i]) * later[i]
            of_currents[t, i] = later[i]
            of_thresholds[i] -= direct
