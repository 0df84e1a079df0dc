"""The gates of torch's recurrent cells, for one vector of one sample's units.

`now` and `after` point into the sample's records of this step and the next, which `passes`
describes. `w` is the layer's width, and `n` counts the units that are left.
"""

from typing import Any

from covey.training.kernels.compiling import inlined
from covey.training.kernels.exponentials import sigmoid, tanh
from covey.training.kernels.reductions import maximum
from covey.training.kernels.vectors import fma, load, splat, store, where

LSTM, GRU, TANH, RELU = range(4)


@inlined
def advance(cell: int, now: Any, after: Any, w: int, n: int) -> Any:
    """Replace the gates' sums with their values, and return the hidden state."""
    if cell == LSTM:
        enter, forget = sigmoid(load(now, 0, n)), sigmoid(load(now, w, n))
        new, leave = tanh(load(now, 2 * w, n)), sigmoid(load(now, 3 * w, n))
        memory = fma(forget, load(now, 4 * w, n), enter * new)
        store(now, 0, enter, n)
        store(now, w, forget, n)
        store(now, 2 * w, new, n)
        store(now, 3 * w, leave, n)
        store(after, 4 * w, memory, n)
        return leave * tanh(memory)
    if cell == GRU:
        reset, stay = sigmoid(load(now, 0, n)), sigmoid(load(now, w, n))
        new = tanh(fma(reset, load(now, 2 * w, n), load(now, 3 * w, n)))
        store(now, 0, reset, n)
        store(now, w, stay, n)
        store(now, 3 * w, new, n)
        return fma(stay, load(now, 5 * w, n) - new, new)
    return tanh(load(now, 0, n)) if cell == TANH else maximum(load(now, 0, n), 0)


@inlined
def retreat(
    cell: int, now: Any, after: Any, w: int, n: int, above: Any, of_memory: Any, of_sums: Any
) -> Any:
    """From the gradient of the hidden state, write those of the gates' sums.

    `of_memory` moves back a step in place. What reaches the earlier hidden state directly, and not
    through the weights, is returned.
    """
    nothing = splat(0, above)
    if cell == LSTM:
        enter, forget = load(now, 0, n), load(now, w, n)
        new, leave = load(now, 2 * w, n), load(now, 3 * w, n)
        shown = tanh(load(after, 4 * w, n))
        memory = fma(above * leave, fma(-shown, shown, 1), load(of_memory, 0, n))
        entering, kept = memory * enter, memory * forget
        store(of_sums, 0, entering * new * (1 - enter), n)
        store(of_sums, w, kept * load(now, 4 * w, n) * (1 - forget), n)
        store(of_sums, 2 * w, entering * fma(-new, new, 1), n)
        store(of_sums, 3 * w, above * leave * shown * (1 - leave), n)
        store(of_memory, 0, kept, n)
        return nothing
    if cell == GRU:
        reset, stay, new = load(now, 0, n), load(now, w, n), load(now, 3 * w, n)
        changing = above * (1 - stay)
        of_new = changing * fma(-new, new, 1)
        store(of_sums, 0, of_new * reset * load(now, 2 * w, n) * (1 - reset), n)
        store(of_sums, w, changing * stay * (load(now, 5 * w, n) - new), n)
        store(of_sums, 2 * w, of_new * reset, n)
        store(of_sums, 3 * w, of_new, n)
        return above * stay
    hidden = load(after, 2 * w, n)
    if cell == TANH:
        store(of_sums, 0, above * fma(-hidden, hidden, 1), n)
    else:
        store(of_sums, 0, where(hidden <= 0, 0, above), n)
    return nothing
