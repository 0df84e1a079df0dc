"""Find the images that repeat each other, though saved again or resized."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

# In grey levels, between thumbnails. Saving as JPEG at quality 50 moves one by about 1.7 (root
# mean square), and neighbouring slices of one scan differ by 2.5 or more.
_NEAR, _NEAR_AT_ANY_PIXEL = 2.2, 16
_OF_CONTRAST = 0.1
_CANDIDATES, _BLOCKS, _CHUNK = 12, 4, 256


def similar(thumbnails: np.ndarray, digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share. Inexact copies must have its label too."""
    first, pairs = np.unique(digests, return_index=True)[1], [_with_first(digests)]
    for label in np.unique(labels[first]):
        rows = first[labels[first] == label]
        pairs.append(rows[_near_pairs(thumbnails[rows])])
    return _linked(len(digests), np.concatenate(pairs))


def together(*groupings: np.ndarray) -> np.ndarray:
    """The finest groups that keep each group of each grouping whole.

    >>> together(np.array([0, 0, 1, 2]), np.array([5, 6, 6, 7])).tolist()
    [0, 0, 0, 1]
    """
    return _linked(len(groupings[0]), np.concatenate([_with_first(it) for it in groupings]))


def _with_first(groups: np.ndarray) -> np.ndarray:
    """Each item, paired with the first of its group."""
    _, first, same = np.unique(groups, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(groups)), first[same]], 1)


def _linked(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each item, shared by all that a chain of pairs joins."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """A tree of block means proposes a few candidates each, so the time is near linear."""
    count, side = len(thumbnails), thumbnails.shape[1] // _BLOCKS
    blocks = thumbnails.reshape(count, _BLOCKS, side, _BLOCKS, side).mean((2, 4)).reshape(count, -1)
    # No two thumbnails are nearer than their block means, so the bound loses no crowd either.
    reach = 2 * _NEAR * _BLOCKS
    _, found = KDTree(blocks).query(blocks, _CANDIDATES, distance_upper_bound=reach, eps=0.5)
    pairs, some = [np.empty((0, 2), int)], np.flatnonzero(found[:, 1] < count)
    for start in range(0, len(some), _CHUNK):
        rows = some[start : start + _CHUNK]
        others, own = found[rows], thumbnails[rows].reshape(len(rows), 1, -1).astype(np.float32)
        gaps = np.abs(thumbnails[others % count].reshape(*others.shape, -1) - own)
        distance = np.where(others < count, np.sqrt(np.square(gaps).mean(2)), np.inf)
        # Where many images are about as near, they are look-alikes, as drawings and dark frames
        # are. A copy stands out from the crowd.
        crowd = distance.max(1, keepdims=True)
        most = np.minimum(np.minimum(_NEAR, crowd / 2), _OF_CONTRAST * own.std(2))
        row, column = np.nonzero((distance < most) & (gaps.max(2) <= _NEAR_AT_ANY_PIXEL))
        pairs.append(np.stack([rows[row], others[row, column]], 1))
    return np.concatenate(pairs)
