"""The groups of a convolution become one product, unless they differ in more than their channels' values."""

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder

FORCED = {"joined_groups": True}


def grouped(dtype="int8", groups=4, depth=4, channels=4, side=7, stride=1, pad=1, first=0, nchw=False, **odd):
    """`odd` changes the last group alone. Float values are whole and small, so that their sums are exact."""
    rng, b, is_int8 = np.random.default_rng(0), Builder(), dtype == "int8"
    total, limit = first + groups * depth + odd.get("gap", 0), 127 if dtype.startswith("int") else 3
    x = b.input("x", dtype, (2, total, side, side) if nchw else (2, side, side, total))
    image, parts, others = b.transpose(x, (0, 2, 3, 1)) if nchw else x, [], []
    for group in range(groups):
        own = odd if group == groups - 1 else {}
        part = b.slice(image, (0, 0, 0, first + group * depth + own.get("gap", 0)), (2, side, side, depth))
        weights = rng.integers(-limit, limit + 1, (channels, 3, 3, depth))
        weights = b.input("w", dtype, weights.shape) if own.get("computed") else weights
        bias = rng.integers(-9, 9, channels) + own.get("bias", 0)
        zero_points = (own.get("input_zp", 5), -7) if is_int8 else ()
        y = b.conv2d(part, weights, bias, *zero_points, stride=stride, pad=own.get("edges", pad), name=f"sums{group}")
        others += [y] * own.get("is_output", False)
        if dtype.startswith("int"):
            scale = rng.uniform(1, 2, channels if depth > 2 else 1) / 2000
            y = b.rescale(y, scale=scale, output_zp=own.get("output_zp", -3) * is_int8, out=dtype)
        parts.append(b.clamp(y, own.get("lowest", -20), 100))
    return b.build(b.concat(parts, 3), *others)


def inputs_of(graph):
    rng = np.random.default_rng(1)
    return [
        rng.integers(-3, 4, t.shape) if t.dtype.is_float else rng.integers(-128, 128, t.shape) for t in graph.inputs
    ]


def joins_while_right(graph, backend, inputs=None, **options):
    inputs = inputs or inputs_of(graph)
    model = tosa_core.compile(graph, backend, noisy_scratch=True, threads=2, **options)
    np.testing.assert_equal(model.run(inputs), tosa_core.run(graph, inputs, "numpy", optimize=False))
    return model.fast_paths.get("joined_groups", 0)


@pytest.mark.parametrize("dtype", ["int8", "int16", "fp32", "fp16"])
@pytest.mark.parametrize(
    "form",
    [
        {"groups": 2},
        {"groups": 12, "depth": 1, "channels": 2, "first": 3},
        {"groups": 5, "depth": 8, "channels": 8, "stride": 2},
        {"groups": 6, "depth": 3, "channels": 5, "pad": 0, "nchw": True},
        {"groups": 3, "depth": 24, "channels": 40, "side": 1},
    ],
)
def test_like_groups_are_joined(backend, dtype, form):
    assert joins_while_right(grouped(dtype, **form), backend, fast_paths=FORCED) == 1


@pytest.mark.parametrize("dtype", ["int8", "fp32"])
@pytest.mark.parametrize(("groups", "depth", "side"), [(32, 4, 56), (13, 8, 28), (32, 8, 28)])
def test_the_layers_of_real_networks_are_joined_unasked(dtype, groups, depth, side):
    assert joins_while_right(grouped(dtype, groups, depth, depth, side), "jit") == 1


@pytest.mark.parametrize(
    "odd",
    [
        {"gap": 1},
        {"computed": True},
        {"input_zp": 6},
        {"output_zp": 0},
        {"edges": (2, 0, 1, 1)},
        {"lowest": 0},
        {"is_output": True},
    ],
)
def test_a_group_that_differs_keeps_them_all_apart(backend, odd):
    assert joins_while_right(grouped(**odd), backend, fast_paths=FORCED) == 0


def test_an_infinity_stays_in_its_group(backend):
    graph = grouped("fp32")
    (x,) = (each.astype(np.float32) for each in inputs_of(graph))
    x[0, 3, 3, 5] = np.inf
    assert joins_while_right(graph, backend, [x]) == 1


def test_an_overflow_is_blamed_on_its_own_group(backend):
    graph = grouped(bias=2**31 - 100)
    with pytest.raises(tosa_core.UnpredictableError, match="sums3"):
        tosa_core.run(graph, inputs_of(graph), backend, fast_paths=FORCED)
