"""Products that skip zeros, on inputs from all zeros to none, at the sizes for which that is chosen."""

import numpy as np
import pytest

import tosa_core
from tests.tools.machines import WIDTHS, imitation
from tosa_core import Builder
from tosa_jit_backend import JitBackend

ZERO = -37
DENSITIES = 0, 0.02, 0.3, 0.45, 1, 0.1
MACHINES = [*WIDTHS, imitation("avx512-vnni"), imitation("avx512")]


def rectified(b, *shape):
    return b.clamp(b.input("x", "int8", shape), ZERO, 127)


def uses_at_every_density(graph, machine, threads, **options):
    """The last input is dense in its first half alone, so that blocks of one call go different ways."""
    model = tosa_core.compile(graph, JitBackend(machine), threads=threads, noisy_scratch=True, **options)
    baseline, rng = tosa_core.compile(graph, "numpy", optimize=False), np.random.default_rng(0)
    for density in DENSITIES:
        inputs = [rng.integers(-128, 128, each.shape).astype(np.int8) for each in graph.inputs]
        x = inputs[0].reshape(-1)
        x[:] = np.where(rng.random(x.size) < density, rng.integers(ZERO + 1, 128, x.size), ZERO)
        if density == DENSITIES[-1]:
            x[: x.size // 2] = 127
        np.testing.assert_equal(model.run(inputs), baseline.run(inputs))
    return model.fast_paths


LAYERS = {
    "7x7": ((1, 7, 7, 512), 256, 3, 1),
    "14x14": ((1, 14, 14, 256), 256, 3, 1),
    "strided": ((1, 13, 15, 256), 384, 3, 2),
    "images": ((5, 9, 11, 384), 128, 3, 1),
    "tokens": ((601, 1, 1, 1344), 256, 1, 1),
    "strided pointwise": ((2, 9, 9, 1024), 512, 1, 2),
}


@pytest.mark.parametrize(("machine", "threads"), [(WIDTHS[0], 1), *((each, 2) for each in WIDTHS)])
@pytest.mark.parametrize("name", LAYERS)
def test_deep_layers_after_a_relu_list_their_nonzero_inputs(name, machine, threads):
    (shape, columns, taps, stride), rng, b = LAYERS[name], np.random.default_rng(0), Builder()
    weights, bias = rng.integers(-128, 128, (columns, taps, taps, shape[-1])), rng.integers(-9999, 9999, columns)
    y = b.conv2d(rectified(b, *shape), weights, bias, pad=taps // 2, stride=stride, input_zp=ZERO)
    graph = b.build(b.rescale(y, scale=rng.uniform(1e-4, 2e-3, columns)))
    uses = uses_at_every_density(graph, machine, threads, fast_paths={"winograd": False})
    assert "sparse_rows" in uses or machine.vector_bytes < 32 or (taps == 1 and not machine.compresses_bytes)


@pytest.mark.parametrize("machine", MACHINES, ids=range(len(MACHINES)))
def test_lists_are_right_with_any_vectors_and_a_weight_zero_point(machine):
    rng, b = np.random.default_rng(0), Builder()
    x, weights = rectified(b, 2, 5, 9, 384), rng.integers(-128, 128, (192, 3, 2, 384))
    graph = b.build(b.conv2d(x, weights, pad=(2, 1, 0, 1), dilation=(1, 2), input_zp=ZERO, weight_zp=5))
    uses = uses_at_every_density(graph, machine, 2, fast_paths={"sparse_rows": True})
    assert ("sparse_rows" in uses) == (machine.vector_bytes >= 32)


@pytest.mark.parametrize("machine", MACHINES, ids=range(len(MACHINES)))
@pytest.mark.parametrize(("rows", "keys"), [(1, 512), (50, 256), (197, 1501)])
def test_attention_skips_the_keys_that_none_of_a_tiles_queries_attend_to(machine, rows, keys):
    b = Builder()
    y = b.matmul(rectified(b, 3, rows, keys), b.input("values", "int8", (3, keys, 80)), ZERO, 9)
    uses = uses_at_every_density(b.build(b.rescale(y, scale=1e-3)), machine, 2)
    assert ("skipped_steps" in uses) == (machine.dots()[0].left != np.int8)


def test_padding_is_skipped_after_a_clamp_at_any_zero_point():
    b = Builder()
    graph = b.build(b.conv2d(rectified(b, 1, 7, 7, 64), np.ones((48, 3, 3, 64)), pad=1, input_zp=ZERO))
    uses = uses_at_every_density(graph, WIDTHS[0], 1, fast_paths={"skipped_padding": True, "winograd": False})
    assert ("skipped_padding" in uses) == (WIDTHS[0].dots()[0].left != np.int8)
