import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_core.diffing.bounds import verifier_bounds

EPSILON = 2.0**-23


def accepts(make, dtype, x, y):
    b = Builder()
    x = np.asarray(x)
    graph = b.build(make(b, b.input("x", dtype, x.shape)))
    return tosa_core.diff(graph, x, against={graph.outputs[0].name: np.asarray(y)}).ok


# The operator, its input, and the bound on its fp32 result, worked out from the specification.
BOUNDS = [
    ("exp", 2.0, np.exp(2), 7 * np.exp(2) * EPSILON),
    ("log", 1.0, 0, 0.5 * EPSILON),
    ("log", 100.0, np.log(100), 5 * np.log(100) * EPSILON),
    ("sigmoid", -4.0, 1 / (1 + np.exp(4)), 10 / (1 + np.exp(4)) * EPSILON),
    ("tanh", 0.5, np.tanh(0.5), 16 * np.tanh(0.5) * EPSILON),
    ("sin", 3.0, np.sin(3), 6 * 2.0**-11),
    ("cos", 3.0, np.cos(3), 4 * 2.0**-11),
    ("erf", 1.0, 0.8427007929497149, 2.5 * EPSILON),
    ("rsqrt", 4.0, 0.5, EPSILON),
]


@pytest.mark.parametrize(("kind", "x", "exact", "bound"), BOUNDS)
def test_a_function_may_err_up_to_its_bound_and_no_further(kind, x, exact, bound):
    def make(b, x):
        return getattr(b, kind)(x)

    assert accepts(make, "fp32", [x], [exact + 0.8 * bound])
    assert not accepts(make, "fp32", [x], [exact + 1.3 * bound])


def test_a_dot_product_is_bounded_by_its_magnitudes_and_length():
    x, unit = [1000.0, -1000.0, 0.0, 0.0], 2000 * EPSILON / 2
    assert accepts(lambda b, x: b.reduce_sum(x, axis=0), "fp32", x, [23.9 * unit])
    assert not accepts(lambda b, x: b.reduce_sum(x, axis=0), "fp32", x, [24.1 * unit])


def test_many_dot_products_must_also_err_little_on_average():
    small = np.arange(1000).reshape(-1, 1) * 2.0**-30
    x, unit = np.array([1000.0, -1000.0, 0.0, 0.0]) + small * [0, 0, 1, 0], 2000 * EPSILON / 2
    assert accepts(lambda b, x: b.reduce_sum(x, axis=1), "fp32", x, small + 2.5 * unit)
    assert not accepts(lambda b, x: b.reduce_sum(x, axis=1), "fp32", x, small + 2.6 * unit)


def test_one_sum_that_is_repeated_has_no_average_to_keep():
    x = np.full((1000, 370), 0.82962996, np.float32) ** 2
    in_order = np.cumsum(x, 1)[:, -1:]  # its rounding errors all lean one way
    assert accepts(lambda b, x: b.reduce_sum(x, axis=1), "fp32", x, in_order)


def test_subnormals_may_be_flushed_before_or_after():
    assert accepts(lambda b, x: b.mul(x, 0.5), "fp16", [2.0**-14], [0.0])
    assert accepts(lambda b, x: b.mul(x, 1024), "fp16", [2.0**-20], [0.0])
    assert not accepts(lambda b, x: b.mul(x, 1024), "fp16", [2.0**-14], [0.0])


def test_overflow_must_give_infinity_and_nan_must_stay():
    assert accepts(lambda b, x: b.add(x, x), "fp16", [6e4, np.nan], [np.inf, np.nan])
    assert not accepts(lambda b, x: b.add(x, x), "fp16", [6e4], [65504.0])
    assert not accepts(lambda b, x: b.add(x, x), "fp16", [np.nan], [0.0])


def test_a_narrowing_cast_may_round_towards_zero_but_not_away():
    assert accepts(lambda b, x: b.cast(x, "fp16"), "fp32", [-2049.9], [-2048.0])
    assert not accepts(lambda b, x: b.cast(x, "fp16"), "fp32", [-2048.1], [-2050.0])


def test_an_inexact_rescale_may_round_a_tie_either_way():
    def make(b, x):
        return b.rescale(x, scale=0.5, rounding_mode="INEXACT_ROUND")

    assert accepts(make, "int32", [5, 5], [2, 3])
    assert not accepts(make, "int32", [4], [3])


def test_a_transforms_bound_is_the_sum_over_the_magnitudes_of_its_coefficients():
    b, (real, imag) = Builder(), np.random.default_rng(0).standard_normal((2, 1, 4, 8))
    b.fft2d(b.input("real", "fp32", real.shape), b.input("imag", "fp32", imag.shape), local_bound=True)
    k, m, y, x = np.ogrid[:4, :8, :4, :8]
    cos, sin = (np.abs(f(2 * np.pi * (k * y / 4 + m * x / 8))) for f in (np.cos, np.sin))
    expected = [(abs(real) * p + abs(imag) * q).sum((2, 3))[None] for p, q in ((cos, sin), (sin, cos))]
    np.testing.assert_allclose(verifier_bounds(b.build().operators[0], [real, imag]), expected)
