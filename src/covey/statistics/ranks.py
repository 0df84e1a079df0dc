"""The ROC curve of each class against the rest, from counts that clients add.

The counts are `[classes, 2, BINS]`: for each class, how many samples of the other classes, then of
its own, gave it a probability in each bin.
"""

import numpy as np

BINS = 256

# Bins are 0.005 wide in log odds around chance, where a weak model puts everything, and grow to 5%
# of the distance from it. They reach to 40 either way.
_FINEST, _REACH = 0.1, 40


def histogram(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Count `[samples, classes, ...]` probabilities, by the index of the true class."""
    classes = probabilities.shape[1]
    chances = np.nan_to_num(np.moveaxis(probabilities, 1, -1).reshape(-1, classes))
    with np.errstate(divide="ignore"):
        odds = np.log(chances) - np.log1p(-chances.clip(max=1)) + np.log(max(classes - 1, 1))
    place = np.arcsinh(odds / _FINEST) / np.arcsinh(_REACH / _FINEST)
    bins = ((place + 1) * BINS / 2).clip(0, BINS - 1).astype(int)
    rows = 2 * np.arange(classes) + (truth.reshape(-1, 1) == np.arange(classes))
    counts = np.bincount((rows * BINS + bins).ravel(), minlength=classes * 2 * BINS)
    return counts.reshape(classes, 2, BINS).astype(np.int32)


def auroc(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's area, and its variance. Both are NaN unless it and another class are there.

    A pair in one bin counts a half. The variance is that of DeLong, DeLong and Clarke-Pearson,
    Comparing the areas under two or more correlated receiver operating characteristic curves.
    """
    sizes = counts.sum(2).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = counts / sizes[..., None]
        below = shares.cumsum(2) - shares / 2
        # For a sample in each bin, the share of the other side's that it is rightly ranked against.
        right = np.stack([1 - below[:, 1], below[:, 0]], 1)
        area = (shares[:, 1] * right[:, 1]).sum(1)
        spread = (shares * (right - area[:, None, None]) ** 2).sum(2)
    return area.clip(0, 1), (spread / np.maximum(sizes - 1, 1)).sum(1)


def curve(counts: np.ndarray) -> dict[str, list[float]]:
    """One class's ROC curve, from its `[2, BINS]` counts."""
    reached = np.pad(counts[:, counts.any(0)][:, ::-1].cumsum(1), ((0, 0), (1, 0)))
    others, own = (reached / reached[:, -1:]).round(4)
    return {"false_positive_rate": others.tolist(), "sensitivity": own.tolist()}
