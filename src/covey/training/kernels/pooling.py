"""A norm, max-pooling and a rectifier in one pass over some maps, and the way back.

Maps are `[planes, pixels, lanes]`: samples then channels, or channels then samples. A table has a
row of `[planes, lanes]` for each term. `windows` lists the pixels behind each pooled pixel.
"""

import numpy as np

from covey.training.kernels.compiling import kernel
from covey.training.kernels.vectors import fma, lanes, load, splat, store, where

Array = np.ndarray


@kernel
def moments(maps: Array, table: Array) -> None:
    """Fill in each map's mean, and its variance."""
    planes, pixels, width = maps.shape
    for plane in range(planes):
        for lane in range(0, width, lanes(maps)):
            first = plane * pixels * width + lane
            mean = variance = splat(0, maps)
            for pixel in range(pixels):
                mean = mean + load(maps, first + pixel * width)
            mean = mean / pixels
            for pixel in range(pixels):
                off = load(maps, first + pixel * width) - mean
                variance = variance + off * off
            store(table, plane * width + lane, mean)
            store(table, (planes + plane) * width + lane, variance / pixels)


@kernel
def pool(
    maps: Array, windows: Array, table: Array, slope: float, pooled: Array, winners: Array
) -> None:
    """Pool `(maps - centre) * scale + shift`, and multiply what is not positive by the slope.

    A winner is its place in the window, from 1, and is negative if the slope applied. As in torch,
    the first of equal values wins, and so does NaN.
    """
    planes, pixels, width = maps.shape
    zero, term = splat(0, maps), planes * width
    for plane in range(planes):
        for window in range(len(windows)):
            for lane in range(0, width, lanes(maps)):
                own, first = plane * width + lane, plane * pixels * width + lane
                centre, scale = load(table, own), load(table, own + term)
                shift = load(table, own + 2 * term)
                best, winner, place = zero - np.inf, zero + 1, zero
                for n in range(windows.shape[1]):
                    value = fma(
                        load(maps, first + windows[window, n] * width) - centre, scale, shift
                    )
                    wins, place = (value > best) | (value != value), place + 1
                    best, winner = where(wins, value, best), where(wins, place, winner)
                at, low = (plane * len(windows) + window) * width + lane, best <= 0
                store(pooled, at, where(low, best * slope if slope else zero, best))
                store(winners, at, where(low, -winner, winner))


@kernel
def rectify(
    above: Array,
    winners: Array,
    slope: float,
    normed: bool,
    maps: Array,
    windows: Array,
    centres: Array,
    below: Array,
    sums: Array,
) -> None:
    """Take gradients back through the rectifier. Sum them, and then them times `maps - centre`."""
    planes, pixels, width = len(above), maps.shape[1], above.shape[2]
    zero = splat(0, above)
    for plane in range(planes):
        for lane in range(0, width, lanes(above)):
            first, centre = plane * pixels * width + lane, load(centres, plane * width + lane)
            plain = weighted = zero
            for window in range(len(windows)):
                at = (plane * len(windows) + window) * width + lane
                gradient, winner = load(above, at), load(winners, at)
                gradient = where(winner < 0, gradient * slope if slope else zero, gradient)
                store(below, at, gradient)
                value, place = centre, zero
                for n in range(windows.shape[1] * normed):
                    place, other = place + 1, load(maps, first + windows[window, n] * width)
                    value = where(abs(winner) == place, other, value)
                plain, weighted = plain + gradient, weighted + gradient * (value - centre)
            store(sums, plane * width + lane, plain)
            store(sums, (planes + plane) * width + lane, weighted)


@kernel
def spread(
    gradients: Array,
    winners: Array,
    normed: bool,
    maps: Array,
    windows: Array,
    table: Array,
    out: Array,
) -> None:
    """Give each winner its gradient times `scale`, and all `(maps - centre) * tilt + level`."""
    planes, pixels, width = out.shape
    zero, term = splat(0, out), planes * width
    for plane in range(planes):
        for lane in range(0, width, lanes(out)):
            own, first = plane * width + lane, plane * pixels * width + lane
            centre, scale = load(table, own), load(table, own + term)
            tilt, level = load(table, own + 2 * term), load(table, own + 3 * term)
            for pixel in range(pixels):
                at = first + pixel * width
                store(out, at, fma(load(maps, at) - centre, tilt, level) if normed else zero)
            for window in range(len(windows)):
                at, place = (plane * len(windows) + window) * width + lane, zero
                gradient, winner = load(gradients, at) * scale, abs(load(winners, at))
                for n in range(windows.shape[1]):
                    at, place = first + windows[window, n] * width, place + 1
                    store(out, at, load(out, at) + where(winner == place, gradient, zero))
