"""RESCALE in floats, checked on both sides of every step of its result."""

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_jit_backend.target import Machine

pytestmark = pytest.mark.skipif(not Machine.host().fuses_multiply_add, reason="needs a fused multiply-add")
CHANNELS, REACH = 48, 1 << 20


def rescaled(multiplier, shift, bias, zero_point, rounding, reach=REACH, **paths):
    """The float form that jit took, if any, after checking it against numpy where the results step."""
    levels = np.arange(-130, 131)[:, None] - zero_point - 0.5
    steps = (levels * 2.0**shift / np.maximum(multiplier, 1) - bias).clip(-reach, reach).astype(int)
    values = np.concatenate([*(steps + near for near in range(-3, 4)), [0 * bias - reach, 0 * bias + reach]])
    b = Builder()
    x = b.input("x", "int32", values.shape)
    lo, hi = (b.constant(np.full((1, 1), end), "int32") for end in (-reach, reach))
    total = b.add(b.minimum(b.maximum(x, lo), hi), b.constant(bias[None], "int32"))
    graph = b.build(b.rescale(total, multiplier, shift, output_zp=zero_point, rounding_mode=rounding))
    model = tosa_core.compile(graph, backend="jit", fast_paths=paths)
    np.testing.assert_equal(model.run(values), tosa_core.run(graph, values, backend="numpy", optimize=False))
    return next((path for path in ("one_step_rescale", "float_rescale") if path in model.fast_paths), None)


@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("shifts", [(32, 38), (38, 45), (36, 50)])
@pytest.mark.parametrize("zero_point", [-128, 11])
def test_floats_give_the_exact_result(rounding, shifts, zero_point):
    rng = np.random.default_rng([*shifts, zero_point + 128])
    multiplier, shift = rng.integers(1 << 30, 1 << 31, CHANNELS), rng.integers(*shifts, CHANNELS)
    multiplier[:2] = 1 << 30, 3 << 29  # these make exact ties
    assert rescaled(
        multiplier, shift, rng.integers(-50_000, 50_000, CHANNELS), zero_point, rounding, one_step_rescale=False
    )


def test_pruned_channels_do_not_stand_in_the_way():
    multiplier, shift = np.full(CHANNELS, 1_500_000_001), np.full(CHANNELS, 39)
    multiplier[0], shift[1:3] = 0, (62, 55)
    assert rescaled(multiplier, shift, np.resize([9, 1 << 30, -77], CHANNELS) * (shift > 39), 5, "DOUBLE_ROUND")


def test_a_product_just_under_a_step_is_not_done_in_two_steps():
    step = 201 << 38  # where the result becomes 101
    multiplier = np.full(CHANNELS, next(step // x for x in range(26_000, 51_000) if 0 < step % x < 9))
    assert not rescaled(
        multiplier, np.full(CHANNELS, 39), np.zeros(CHANNELS, int), 0, "SINGLE_ROUND", one_step_rescale=False
    )


@pytest.mark.parametrize("zero_point", [-128, 11, 127])
@pytest.mark.parametrize("reach", [300, 9000, REACH])
def test_steep_lines_take_one_step_whichever_levels_they_reach(zero_point, reach):
    rng = np.random.default_rng([reach, zero_point + 128])
    multiplier, shift = rng.integers(1 << 30, 1 << 31, CHANNELS), rng.integers(32, 38, CHANNELS)
    bias = rng.integers(-5000, 5000, CHANNELS)
    assert rescaled(multiplier, shift, bias, zero_point, "SINGLE_ROUND", reach) == "one_step_rescale"


@pytest.mark.parametrize("multiplier", [1 << 30, 3 << 29, (1 << 31) - 1])
@pytest.mark.parametrize("shift", [36, 39])
def test_exact_ties_round_up_in_whichever_form_is_taken(multiplier, shift):
    assert rescaled(
        np.array([multiplier, multiplier, 1_500_000_001]), np.full(3, shift), np.array([0, 1, -77]), 11, "SINGLE_ROUND"
    )


def test_a_line_takes_one_step_only_where_that_is_exact_for_every_sum():
    """Each has a scale of its own, so that many lie close to having no window."""
    rng, b, reach = np.random.default_rng(0), Builder(), 1 << 19
    x = b.input("x", "int32", (2 * reach,))
    bounded = b.minimum(b.maximum(x, -reach), reach)
    scales = 1 / np.geomspace(100, 8000, 40) * rng.uniform(1, 1.01, 40)
    graph = b.build(*(b.rescale(bounded, scale=each, output_zp=int(rng.integers(-128, 128))) for each in scales))
    model, values = tosa_core.compile(graph, "jit"), np.arange(-reach, reach, dtype=np.int32)
    np.testing.assert_equal(model.run(values), tosa_core.run(graph, values, "numpy", optimize=False))
    assert 25 <= model.fast_paths["one_step_rescale"] < 40


def test_a_nearly_dead_channel_does_not_stand_in_the_way_of_one_step():
    multiplier, shift = np.full(CHANNELS, 1_500_000_001), np.full(CHANNELS, 37)
    multiplier[0], shift[1:4] = 0, (46, 48, 62)
    assert rescaled(multiplier, shift, np.zeros(CHANNELS, int), -128, "DOUBLE_ROUND") == "one_step_rescale"
