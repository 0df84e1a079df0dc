"""Fewer loops over strided memory."""

from collections.abc import Iterable

Axis = tuple[int, ...]
"""A size, and then its stride in each of some operands."""


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same offsets in the same order, from as few axes as can give them.

    >>> merged([(2, 12, 0), (1, 5, 5), (3, 4, 4), (4, 1, 1)])
    [(2, 12, 0), (12, 1, 1)]
    """
    fewer: list[Axis] = []
    for size, *strides in axes:
        if fewer and fewer[-1][1:] == tuple(size * stride for stride in strides):
            fewer[-1] = (fewer[-1][0] * size, *strides)
        elif size > 1:
            fewer.append((size, *strides))
    return fewer
