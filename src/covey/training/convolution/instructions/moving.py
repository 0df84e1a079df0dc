"""Instructions for `calling` that clear and copy memory. A table holds pairs of offsets."""

from typing import Any

from covey.training.kernels.products import transpose
from covey.training.kernels.reductions import total
from covey.training.kernels.vectors import lanes, load, store


def zero(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """Clear so many elements."""
    memory = floats[0]
    for at in range(numbers[0]):
        memory[at] = 0


def move(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """Copy a run of elements at each pair of offsets."""
    outer, length, source_step, target_step = tables[0], numbers[1], numbers[2], numbers[3]
    for number in range(numbers[0]):
        source, target = floats[0] + outer[2 * number], floats[1] + outer[2 * number + 1]
        if source_step == 1 and target_step == 1:
            whole = length - length % lanes(source)
            for at in range(0, whole, lanes(source)):
                store(target, at, load(source, at))
            if whole < length:
                store(target, whole, load(source, whole, length - whole), length - whole)
        else:
            for at in range(length):
                target[at * target_step] = source[at * source_step]


def turn(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """Transpose a matrix at each pair of offsets."""
    for number in range(numbers[0]):
        source, target = floats[0] + tables[0][2 * number], floats[1] + tables[0][2 * number + 1]
        transpose(numbers[1], numbers[2], source, numbers[3], target, numbers[4])


def add_lanes(floats: Any, tables: Any, numbers: Any, _: float) -> None:
    """Turn so many vectors into their sums."""
    vectors, sums = floats[0], floats[1]
    for at in range(numbers[0]):
        sums[at] = total(load(vectors, at * lanes(vectors)))
