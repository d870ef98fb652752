"""NVRTC 12.9 and 13.0 drop a negation when they fuse two minima or maxima for sm_90."""

import numpy as np
import pytest

import tosa_core
from tosa_cupy_backend.cuda.lanes import Lanes
from tosa_cupy_backend.devices import nvrtc
from tosa_cupy_backend.devices.gpu import Gpu
from tosa_cupy_backend.runtime.self_test import self_test

# Each way to a negation, and its value.
NEGATIONS = {
    "negate": (lambda b, x, y: b.negate(x), lambda x, y: -x),
    "abs": (lambda b, x, y: b.abs(x), lambda x, y: abs(x)),
    "from zero": (lambda b, x, y: b.sub(0, x), lambda x, y: -x),
    "times -1": (lambda b, x, y: b.mul(x, -1), lambda x, y: -x),
    "times -4": (lambda b, x, y: b.mul(x, -4), lambda x, y: -4 * x),
    "over -1": (lambda b, x, y: b.intdiv(x, -1), lambda x, y: -x),
    "not, plus 1": (lambda b, x, y: b.add(b.bitwise_not(x), 1), lambda x, y: -x),
    "cancelled": (lambda b, x, y: b.sub(y, b.add(x, y)), lambda x, y: -x),
    "clamped": (lambda b, x, y: b.maximum(b.negate(x), -50), lambda x, y: np.maximum(-x, -50)),
    "from int8": (lambda b, x, y: b.negate(b.cast(b.cast(x, "int8"), "int32")), lambda x, y: -x),
    "of int16": (lambda b, x, y: b.cast(b.negate(b.cast(x, "int16")), "int32"), lambda x, y: -x),
}


def greater_of(b, x, y):
    return b.select(b.greater(x, y), x, y)


def pooled(b, x):
    return b.max_pool2d(b.reshape(b.cast(x, "int16"), (1, 4, 64, 1)), kernel=(4, 1))


# Each way to two minima or maxima of a negation `n`, and its value.
CONSUMERS = {
    "maxima": (lambda b, n, y, z: b.maximum(b.maximum(y, n), z), lambda n, y, z: np.max([n, y, z], 0)),
    "minima": (lambda b, n, y, z: b.minimum(b.minimum(n, y), z), lambda n, y, z: np.min([n, y, z], 0)),
    "selects": (lambda b, n, y, z: greater_of(b, greater_of(b, y, n), z), lambda n, y, z: np.max([n, y, z], 0)),
    "then a constant": (lambda b, n, y, z: b.maximum(b.maximum(y, n), 5), lambda n, y, z: np.maximum(n, y).clip(5)),
    "constants": (lambda b, n, y, z: b.minimum(b.minimum(n, 7), 5), lambda n, y, z: np.minimum(n, 5)),
    "columns": (lambda b, n, y, z: b.reduce_max(n, axis=0), lambda n, y, z: n.max(0)),
    "rows": (lambda b, n, y, z: b.reduce_min(n, axis=1), lambda n, y, z: n.min(1)),
    "pool": (lambda b, n, y, z: pooled(b, n), lambda n, y, z: n.max(0)),
}


def wrong_consumers(backend, negation):
    """Each consumer has inputs of its own, since a negation with several uses is computed, and so survives."""
    b, random = tosa_core.Builder(), np.random.default_rng(0)
    inputs, expected = {}, {}
    for name, (consume, consumed) in CONSUMERS.items():
        arrays = {f"{name} {letter}": random.integers(-100, 100, (4, 64), np.int32) for letter in "xyz"}
        x, y, z = (b.input(each, "int32", (4, 64)) for each in arrays)
        xs, ys, zs = arrays.values()
        negate, negated = NEGATIONS[negation]
        expected[name] = consume(b, negate(b, x, y), y, z), consumed(negated(xs, ys), ys, zs)
        inputs |= arrays
    found = tosa_core.run(b.build(*(tensor for tensor, _ in expected.values())), inputs, backend)
    return [name for name, (tensor, right) in expected.items() if (found[tensor.name].ravel() != right.ravel()).any()]


@pytest.mark.parametrize("negation", NEGATIONS)
def test_the_cubins_keep_a_negation_before_minima_and_maxima(cubins, negation):
    assert wrong_consumers(cubins, negation) == []


def test_each_device_keeps_a_negation_before_minima_and_maxima(cuda):
    assert wrong_consumers(cuda, "abs") == []


@pytest.mark.parametrize("family", ["elements", "rows"])
def test_the_self_test_notices_a_dropped_negation(cubins, monkeypatch, family):
    if nvrtc.version() not in ("12.9", "13.0"):
        pytest.skip("this NVRTC does not drop negations")
    monkeypatch.setattr(Lanes, "guarded_operand", lambda self, node: self._names[node])
    with pytest.raises(tosa_core.BackendError, match="failed their self-test"):
        self_test(family, Gpu(None, 1))


def test_the_cubins_negate_before_they_take_the_sign_to_round_twice(cubins):
    b = tosa_core.Builder()
    wide = b.rescale(
        b.input("x", "int8", (256, 2)), np.int16([30000, 8340]), np.int8([2, 2]), out="int32", scale32=False
    )
    multipliers, shifts = np.int32([(1 << 31) - 1] * 2), np.int8([39, 37])
    graph = b.build(b.rescale(b.negate(wide), multipliers, shifts, out="int16", rounding_mode="DOUBLE_ROUND"))
    x = np.arange(-128, 128, dtype=np.int8).repeat(2).reshape(256, 2)
    np.testing.assert_equal(tosa_core.run(graph, x, cubins), tosa_core.run(graph, x, "numpy", optimize=False))
