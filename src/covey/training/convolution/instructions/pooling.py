"""A norm, max-pooling and a rectifier in one pass over some maps, and the way back.

Maps are `[planes, pixels, width]`: samples then channels, or channels then samples. A table is
`[planes, terms, width]`, with the terms of `norms`. `windows` lists the pixels behind each pooled
pixel. Its *winner* is a byte: a place in the window, from 1, negative if the slope applied.

All take the same numbers: the planes, pixels and width; the windows and the places in each;
whether there is a norm; and whether each pixel is in just one window.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from covey.training.convolution.instructions.norms import (
    CENTRE,
    LEVEL,
    MEAN,
    PLAIN,
    SCALE,
    SHIFT,
    TERMS,
    TILT,
    VARIANCE,
    WEIGHTED,
)
from covey.training.kernels.vectors import Emitter, emitted, fma, lanes, load, splat, store, where


def moments(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """Fill in each map's mean and variance."""
    maps, table = floats[0], floats[1]
    planes, pixels, width = numbers[0], numbers[1], numbers[2]
    for plane in range(planes):
        for lane in range(0, width, lanes(maps)):
            own, terms = (
                maps + (plane * pixels * width + lane),
                table + (plane * TERMS * width + lane),
            )
            mean = variance = splat(0, maps)
            for pixel in range(pixels):
                mean = mean + load(own, pixel * width)
            mean = mean / pixels
            for pixel in range(pixels):
                off = load(own, pixel * width) - mean
                variance = variance + off * off
            store(terms, MEAN * width, mean)
            store(terms, VARIANCE * width, variance / pixels)


def pool(floats: Any, tables: Any, numbers: Any, slope: float) -> None:
    """Pool `(maps - centre) * scale + shift`, and multiply what is not positive by the slope.

    As in torch, the first of equal values wins, and so does NaN.
    """
    maps, table, out = floats[0], floats[1], floats[2]
    winners, windows = as_bytes(tables[0]), tables[1]
    planes, pixels, width, count, places = (
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4],
    )
    zero, at = splat(0, maps), 0
    for plane in range(planes):
        for window in range(count):
            for lane in range(0, width, lanes(maps)):
                own = maps + (plane * pixels * width + lane)
                terms = table + (plane * TERMS * width + lane)
                centre, scale = load(terms, CENTRE * width), load(terms, SCALE * width)
                shift = load(terms, SHIFT * width)
                best, winner, place = zero - np.inf, zero + 1, zero
                for n in range(window * places, (window + 1) * places):
                    value = fma(load(own, windows[n] * width) - centre, scale, shift)
                    wins, place = (value > best) | (value != value), place + 1
                    best, winner = where(wins, value, best), where(wins, place, winner)
                store(out, at, where(best <= 0, best * slope if slope else zero, best))
                _store_bytes(where(best <= 0, -winner, winner), winners, at)
                at += lanes(maps)


def weigh(floats: Any, tables: Any, numbers: Any, slope: float) -> None:
    """Sum the winners' gradients: plain, and for a norm weighted by `maps - centre`."""
    maps, table, back, above = floats[0], floats[1], floats[2], floats[3]
    winners, windows = as_bytes(tables[0]), tables[1]
    planes, pixels, width, count, places = (
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4],
    )
    zero, normed, at = splat(0, maps), numbers[5], 0
    for plane in range(planes):
        for window in range(count):
            for lane in range(0, width, lanes(maps)):
                own, row = maps + (plane * pixels * width + lane), plane * TERMS * width + lane
                gradient, winner = load(above, at), _load_bytes(zero, winners, at)
                gradient = where(winner < 0, gradient * slope if slope else zero, gradient)
                store(back, row + PLAIN * width, load(back, row + PLAIN * width) + gradient)
                at += lanes(maps)
                if normed:
                    value = place = zero
                    for n in range(window * places, (window + 1) * places):
                        place = place + 1
                        value = where(abs(winner) == place, load(own, windows[n] * width), value)
                    gradient = gradient * (value - load(table, row + CENTRE * width))
                    store(
                        back, row + WEIGHTED * width, load(back, row + WEIGHTED * width) + gradient
                    )


def spread(floats: Any, tables: Any, numbers: Any, slope: float) -> None:
    """Give each winner its gradient times `scale`, and all `(maps - centre) * tilt + level`."""
    maps, table, back, above, out = floats[0], floats[1], floats[2], floats[3], floats[4]
    winners, windows = as_bytes(tables[0]), tables[1]
    planes, pixels, width, count, places = (
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4],
    )
    zero, normed, tiled, at = splat(0, maps), numbers[5], numbers[6], 0
    for plane in range(planes):
        # Unless the windows tile the plane, the term for all pixels is set first.
        for window in range(0 if tiled else -pixels, count):
            for lane in range(0, width, lanes(maps)):
                own, row = plane * pixels * width + lane, plane * TERMS * width + lane
                centre, tilt = load(table, row + CENTRE * width), load(back, row + TILT * width)
                level = load(back, row + LEVEL * width)
                if window < 0:
                    cell = own + (pixels + window) * width
                    store(
                        out, cell, fma(load(maps, cell) - centre, tilt, level) if normed else zero
                    )
                    continue
                gradient, winner = load(above, at), _load_bytes(zero, winners, at)
                gradient = where(winner < 0, gradient * slope if slope else zero, gradient)
                gradient, place = gradient * load(table, row + SCALE * width), zero
                for n in range(window * places, (window + 1) * places):
                    cell, place, value = own + windows[n] * width, place + 1, zero
                    if not tiled:
                        value = load(out, cell)
                    elif normed:
                        value = fma(load(maps, cell) - centre, tilt, level)
                    store(out, cell, value + where(abs(winner) == place, gradient, zero))
                at += lanes(maps)


@intrinsic
def as_bytes(_: Any, memory: Any) -> Any:
    """The same pointer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int8)(memory), generate


def _bytes(code: Emitter, memory: Any, at: Any) -> Any:
    kind = ir.VectorType(ir.IntType(8), code.lanes)
    return code.builder.bitcast(code.builder.gep(memory, [at]), kind.as_pointer()), kind


@intrinsic
def _load_bytes(_: Any, like: Any, memory: Any, at: Any) -> Any:
    def emit(code: Emitter, _: Any, *place: Any) -> Any:
        return code.builder.sitofp(code.builder.load(_bytes(code, *place)[0], align=1), code.llvm)

    return emitted(like(like, memory, types.intp), emit)


@intrinsic
def _store_bytes(_: Any, vector: Any, memory: Any, at: Any) -> Any:
    def emit(code: Emitter, value: Any, *place: Any) -> None:
        address, kind = _bytes(code, *place)
        code.builder.store(code.builder.fptosi(value, kind), address, align=1)

    return emitted(types.none(vector, memory, types.intp), emit)
