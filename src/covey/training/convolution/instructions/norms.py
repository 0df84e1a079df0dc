"""The arithmetic that a norm does once for each map. A *group* is the maps that it takes together.

Both kernels take the same numbers: the samples and channels, in all and then in a group; the
table's strides for a sample, a channel and a term; the pixels in a map; and whether the statistics
are measured here.
"""

import math
from typing import Any

CENTRE, SCALE, SHIFT, INVERSE, MEAN, VARIANCE = range(6)
"""The terms of the forward table. The last two are each map's own, without the bias."""
PLAIN, WEIGHTED, TILT, LEVEL = range(4)
"""The terms of the backward table, which has the same strides."""
TERMS = 6


def normalise(floats: Any, tables: Any, numbers: Any, epsilon: float) -> None:
    """Fill in the first four terms. Measured statistics are written out, and others are read."""
    table, bias, gain, shift = floats[0], floats[1], floats[2], floats[3]
    means, variances = floats[4], floats[5]
    samples, channels, high, wide = numbers[0], numbers[1], numbers[2], numbers[3]
    down, across, term, count = numbers[4], numbers[5], numbers[6], high * wide * numbers[7]
    for top in range(0, samples, high):
        for left in range(0, channels, wide):
            mean = variance = 0.0
            if numbers[8]:
                for c in range(left, left + wide):
                    for n in range(top, top + high):
                        mean += float(table[n * down + c * across + MEAN * term]) + bias[c]
                mean /= high * wide
                for c in range(left, left + wide):
                    for n in range(top, top + high):
                        own = table + (n * down + c * across)
                        off = own[MEAN * term] - mean + bias[c]
                        variance += own[VARIANCE * term] + off * off
                variance /= high * wide
                means[left], variances[left] = mean, variance * count / (count - 1)
            else:
                mean, variance = mean + means[left], variance + variances[left]
            inverse = 1 / math.sqrt(variance + epsilon)
            for c in range(left, left + wide):
                centre, scale, offset = mean - bias[c], inverse * gain[c], shift[c]
                for n in range(top, top + high):
                    own = table + (n * down + c * across)
                    own[CENTRE * term], own[SCALE * term] = centre, scale
                    own[SHIFT * term], own[INVERSE * term] = offset, inverse


def retrace(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """From the first two backward terms, fill in the others, and add to the three gradients."""
    table, back = floats[0], floats[1]
    of_bias, of_gain, of_shift = floats[2], floats[3], floats[4]
    samples, channels, high, wide = numbers[0], numbers[1], numbers[2], numbers[3]
    down, across, term, pixels = numbers[4], numbers[5], numbers[6], numbers[7]
    for top in range(0, samples, high):
        for left in range(0, channels, wide):
            inverse = table[top * down + left * across + INVERSE * term]
            tilt = level = 0.0
            for c in range(left, left + wide):
                plain = weighted = 0.0
                for n in range(top, top + high):
                    own = back + (n * down + c * across)
                    plain, weighted = plain + own[PLAIN * term], weighted + own[WEIGHTED * term]
                scale = table[top * down + c * across + SCALE * term]
                tilt, level = tilt - weighted * scale, level - plain * scale
                of_bias[c] += plain * scale
                of_gain[c] += weighted * inverse
                of_shift[c] += plain
            tilt, level = tilt * inverse * inverse / (high * wide), level / (high * wide)
            for c in range(left, left + wide * numbers[8]):
                through_statistics = 0.0
                for n in range(top, top + high):
                    at = n * down + c * across
                    back[at + TILT * term], back[at + LEVEL * term] = tilt / pixels, level / pixels
                    off = table[at + MEAN * term] - table[at + CENTRE * term]
                    through_statistics += level + tilt * off
                of_bias[c] += through_statistics
