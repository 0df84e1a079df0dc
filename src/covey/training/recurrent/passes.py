"""One direction of one recurrent layer, forward and backward, for a stack of clients.

Each step of each sample has a *record*: the gates, the memory and hidden state that the step starts
from, a 1, and the input. So one product of the last three with the *packed* weights gives every
gate's sum, bias included, and one product gives the gradient of them all. The first `shared` gates
take the whole of that. A GRU has `own` more that leave out the input, and as many that leave out
the hidden state.

A tensor arrives as a `View`, which keeps the kernels to one compilation for each precision.
"""

from typing import Any

from covey.training.kernels.compiling import inlined, kernel
from covey.training.kernels.products import product, transpose
from covey.training.kernels.vectors import lanes, load, pointer_at, prefetch, store
from covey.training.recurrent.cells import GRU, advance, retreat

View = tuple[int, int, int, int]
"""An address, then the strides of clients, steps and rows. A row's elements lie together."""


@kernel
def forward(like: Any, sizes: tuple[int, ...], views: tuple[View, ...]) -> None:
    """Fill in the outputs, the last states and the records, in the precision of `like`.

    Records that are not wanted may have no stride between steps.
    """
    clients, cell, inputs, width, shared, own, steps, batch, reverse = sizes
    output, h_n, c_n, records, scratch, x, h0, c0, w_ih, w_hh, b_ih, b_hh = views
    gates, row, packed, line = shared + 2 * own, records[3], _at(like, scratch, 0, 0), scratch[3]
    hidden = gates + width
    for client in range(clients):
        of_input, bias = _at(like, w_ih, client, 0), packed + width * line
        transpose(shared + own, width, _at(like, w_hh, client, 0), w_hh[3], packed, line)
        transpose(shared, inputs, of_input, w_ih[3], bias + line, line)
        of_input += shared * w_ih[3]
        transpose(own, inputs, of_input, w_ih[3], bias + (line + gates - own), line)
        input_bias = _at(like, b_ih, client, 0)
        _copy(1, shared + own, _at(like, b_hh, client, 0), 0, bias, 0)
        _copy(1, own, input_bias + shared, 0, bias + (gates - own), 0)
        for at in range(0, shared, lanes(like)):
            both = load(bias, at, shared - at) + load(input_bias, at, shared - at)
            store(bias, at, both, shared - at)

        now = _at(like, records, client, 0)
        _copy(batch, width, _at(like, c0, client, 0), c0[3], now + gates, row)
        _copy(batch, width, _at(like, h0, client, 0), h0[3], now + hidden, row)
        for step in range(steps):
            time = steps - 1 - step if reverse else step
            after, out = now + records[2], _at(like, output, client, time)
            _copy(batch, inputs, _at(like, x, client, time), x[3], now + (hidden + width + 1), row)
            for sample in range(batch):
                now[sample * row + hidden + width] = 1
            for band in range(3):
                column, columns, top, depth = _band(band, inputs, width, shared, own)
                left, right = now + (hidden + top), packed + (top * line + column)
                product(batch, columns, depth, left, row, 1, right, line, now + column, row, 0)
            for sample in range(batch):
                for unit in range(0, width, lanes(like)):
                    at, n = sample * row + unit, width - unit
                    state = advance(cell, now + at, after + at, width, n)
                    store(after, hidden + at, state, n)
                    store(out, sample * output[3] + unit, state, n)
            now = after
        _copy(batch, width, now + gates, row, _at(like, c_n, client, 0), c_n[3])
        _copy(batch, width, now + hidden, row, _at(like, h_n, client, 0), h_n[3])


@kernel
def backward(like: Any, sizes: tuple[int, ...], views: tuple[View, ...]) -> None:
    """Fill in the gradients. Those of the first states come in holding those of the last.

    The gates' gradients are gathered for `chunk` steps, so that they are used while in the cache.
    """
    clients, cell, inputs, width, shared, own, steps, batch, reverse, chunk, to_x, to_h0 = sizes
    of_x, of_h, of_c, of_ih, of_hh, of_b_ih, of_b_hh, scratch, above, records, w_ih, w_hh = views
    gates, row, packed, line = shared + 2 * own, records[3], _at(like, scratch, 0, 0), scratch[3]
    bias, of_sums = packed + width * line, packed + (width + 1 + inputs) * line
    for client in range(clients - 1, -1, -1):  # the last is still in the cache
        of_hidden, of_memory = _at(like, of_h, client, 0), _at(like, of_c, client, 0)
        for step in range(steps - 1, -1, -1):
            time = steps - 1 - step if reverse else step
            now, given = _at(like, records, client, step), _at(like, above, client, time)
            after, sums = now + records[2], of_sums + step % chunk * batch * line
            for sample in range(batch):
                for at in range(sample * row, (sample + 1) * row, 64 // like.itemsize):
                    prefetch(now, at - records[2])  # the CPU does not foresee a step back
                for unit in range(0, width, lanes(like)):
                    at, state, n = sample * row + unit, sample * width + unit, width - unit
                    both = load(of_hidden, state, n) + load(given, sample * above[3] + unit, n)
                    memory, into = of_memory + state, sums + (sample * line + unit)
                    direct = retreat(cell, now + at, after + at, width, n, both, memory, into)
                    store(of_hidden, state, direct, n)
            if step or to_h0:
                right, depth, keep = _at(like, w_hh, client, 0), shared + own, cell == GRU
                product(batch, width, depth, sums, line, 1, right, w_hh[3], of_hidden, width, keep)
            for later in range(to_x * (2 if own else 1)):  # the shared gates, then the input's own
                left, depth = sums + later * (gates - own), own if later else shared
                right = _at(like, w_ih, client, 0) + later * shared * w_ih[3]
                into = _at(like, of_x, client, time)
                product(batch, inputs, depth, left, line, 1, right, w_ih[3], into, inputs, later)
            if step % chunk == 0:
                count, keep = min(chunk, steps - step) * batch, step + chunk < steps
                for band in range(3):
                    column, columns, top, depth = _band(band, inputs, width, shared, own)
                    left, right = now + (gates + width + top), sums + column
                    into = packed + (top * line + column)
                    product(depth, columns, count, left, 1, row, right, line, into, line, keep)

        into, input_bias = _at(like, of_ih, client, 0), _at(like, of_b_ih, client, 0)
        transpose(width, shared + own, packed, line, _at(like, of_hh, client, 0), width)
        transpose(inputs, shared, bias + line, line, into, inputs)
        transpose(inputs, own, bias + (line + gates - own), line, into + shared * inputs, inputs)
        _copy(1, shared + own, bias, 0, _at(like, of_b_hh, client, 0), 0)
        _copy(1, shared, bias, 0, input_bias, 0)
        _copy(1, own, bias + (gates - own), 0, input_bias + shared, 0)


@inlined
def _band(number: int, inputs: int, width: int, shared: int, own: int) -> tuple[int, ...]:
    """A block of the packed weights: its first column, columns, first row and rows."""
    if number == 0:
        return 0, shared, 0, width + 1 + inputs
    if number == 1:
        return shared, own, 0, width + 1
    return shared + own, own, width, 1 + inputs


@inlined
def _at(like: Any, view: View, client: int, step: int) -> Any:
    return pointer_at(view[0], like) + (client * view[1] + step * view[2])


@inlined
def _copy(rows: int, columns: int, source: Any, source_row: int, target: Any, row: int) -> None:
    for line in range(rows):
        for at in range(0, columns, lanes(source)):
            values = load(source, line * source_row + at, columns - at)
            store(target, line * row + at, values, columns - at)
