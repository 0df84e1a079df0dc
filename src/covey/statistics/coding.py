"""The way into a model and out of it, in NumPy, so that torch and ONNX Runtime share it."""

from collections.abc import Mapping
from math import prod

import numpy as np

from covey.statistics.holdings import Problem

_VALUES_A_BATCH = 1 << 18


def batch_size(problem: Problem) -> int:
    """How many samples to run at once when not training."""
    values = sum(prod(layout.shape) for layout in problem.inputs.values())
    return min(4096, max(8, _VALUES_A_BATCH // max(values, 1)))


def scaled(problem: Problem, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Raw inputs, projected and scaled."""
    inputs, scalers = problem.project(inputs), problem.input_scalers
    return {
        key: scalers[key].apply(inputs[key]) if key in scalers else inputs[key]
        for key in problem.inputs
    }


def decoded(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Class probabilities from logits, or scaled values in the targets' own units."""
    values = values.astype(np.float64)
    if problem.classes is None:
        return problem.target_scaler.undo(values) if problem.target_scaler else values
    with np.errstate(invalid="ignore"):  # a diverged model's infinities become NaN
        odds = np.exp(values - values.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))
