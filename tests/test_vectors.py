"""The kernels' building blocks give what NumPy gives."""

import numpy as np
import pytest
from scipy.special import expit

from covey.training.kernels.compiling import kernel
from covey.training.kernels.exponentials import exp, sigmoid, tanh
from covey.training.kernels.products import product, transpose
from covey.training.kernels.reductions import maximum, total
from covey.training.kernels.vectors import fma, lanes, load, pointer, store, where

both = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@kernel
def functions(x, out):
    n, summed = len(x), 0.0
    for at in range(0, n, lanes(x)):
        v = load(x, at, n - at)
        mixed = where((v > 1) | (v != v), fma(v, 2, -v) / 4, 1 - abs(v))
        for row, result in enumerate((exp(v), sigmoid(v), tanh(v), maximum(v, 0), mixed)):
            store(pointer(out) + row * n, at, result, n - at)
        summed += total(where((v > 0) & (v < 1), v, 0))
    return summed


@kernel
def multiply(rows, columns, depth, a, a_row, a_column, b, c, keep, turned):
    product(rows, columns, depth, a, a_row, a_column, b, b.shape[1], c, c.shape[1], keep)
    transpose(rows, columns, c, c.shape[1], turned, turned.shape[1])


@both
def test_functions_are_right_to_rounding(dtype):
    small, odd = np.geomspace(1e-30, 1, 500), [0, np.nan, np.inf, -np.inf, 1e4, -1e4]
    x = np.concatenate([np.linspace(-85, 85, 5001), small, -small, odd]).astype(dtype)
    summed = functions(x, found := np.empty((5, len(x)), dtype))
    x = x.astype(np.float64)
    with np.errstate(all="ignore"):
        mixed = np.where(x > 1, (2 * x - x) / 4, 1 - abs(x))
        expected = [np.exp(x), expit(x), np.tanh(x), np.maximum(x, 0), mixed]
    np.testing.assert_allclose(found, expected, rtol=3 * np.finfo(dtype).eps)
    assert summed == pytest.approx(x[(x > 0) & (x < 1)].sum())


@both
def test_products_and_transposes_of_any_shape_stay_in_bounds(dtype):
    random = np.random.default_rng(0)
    for _ in range(300):
        rows, columns, depth = random.integers(0, [30, 150, 20])
        a = random.integers(-9, 9, (rows, depth)).astype(dtype, order=random.choice(["C", "F"]))
        b, c = (random.integers(-9, 9, (n + 1, columns + 3)).astype(dtype) for n in (depth, rows))
        keep, turned = random.choice([0, 1, 0.5]), np.zeros((columns + 1, rows + 2), dtype)
        expected, expected_turned = c.copy(), turned.copy()
        expected[:-1, :-3] = keep * c[:-1, :-3] + a @ b[:-1, :-3]
        expected_turned[:-1, :-2] = expected[:-1, :-3].T
        if not keep:
            c[:-1, :-3] = np.nan
        strides = [stride // a.itemsize for stride in a.strides]
        multiply(rows, columns, depth, a.ravel("K"), *strides, b, c, keep, turned)
        np.testing.assert_array_equal(c, expected)
        np.testing.assert_array_equal(turned, expected_turned)
