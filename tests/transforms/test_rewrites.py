import itertools

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_core.contract.options import Options
from tosa_core.ir import Compilation
from tosa_core.ir.target import Target
from tosa_core.lowering.operators.windows import Slide
from tosa_core.transforms.pipeline import lower

TARGET = Target(lambda product: (np.int8, np.int8), table_cost=4)
rng = np.random.default_rng(0)


def kernels(graph):
    return lower(graph, Compilation(Options()), TARGET).kernels()


def weights(*shape):
    return rng.integers(-127, 128, shape)


def residual_block():
    b = Builder()
    x = b.input("x", "int8", (1, 6, 6, 8))
    y = b.rescale(b.conv2d(x, weights(8, 1, 1, 8), input_zp=3), scale=0.003)
    y = b.rescale(b.conv2d(b.clamp(y, 0, 127), weights(8, 3, 3, 8), pad=1, input_zp=-5), scale=0.001)
    total = b.add(*(b.rescale(each, scale=scale, out="int32") for each, scale in ((x, 700.3), (y, 1024.0))))
    return b.build(b.rescale(total, scale=0.0005))


def skip_connection():
    b = Builder()
    x = b.abs(b.input("x", "fp32", (1, 4, 4, 8)))
    left, right = (b.conv2d(x, weights(8, 1, 1, 8)) for _ in range(2))
    return b.build(b.conv2d(b.concat([left, right], axis=3), weights(4, 3, 3, 16), pad=1), b.max_pool2d(left, 2, 2))


def layout_chain():
    b = Builder()
    x = b.reshape(b.input("x", "int32", (4, 6)), (2, 2, 6))
    return b.build(b.bitwise_not(b.reverse(b.slice(b.transpose(x, (2, 0, 1)), (1, 0, 0), (4, 2, 2)), axis=0)))


def eight_bit_chain():
    b = Builder()
    wide = b.rescale(b.input("x", "int8", (300,)), scale=37.7, out="int32")
    return b.build(b.table(b.rescale(b.mul(wide, wide), scale=1e-5), weights(256)))


def test_a_residual_block_is_one_kernel_for_each_convolution_with_no_checks_left():
    assert [(bool(kernel.reduced), kernel.checks) for kernel in kernels(residual_block())] == [(True, [])] * 2


def test_convolutions_write_straight_into_a_padded_concatenation():
    assert [len(kernel.stores) for kernel in kernels(skip_connection())] == [1] * 5


def test_layout_operators_become_one_view():
    assert len(kernels(layout_chain())) == 1


def test_a_chain_from_one_8_bit_tensor_becomes_one_table():
    (kernel,) = kernels(eight_bit_chain())
    assert [node.op for node in kernel.nodes()] == ["load", "load", "gather"]


def test_constants_fold_and_repeated_operators_merge():
    b = Builder()
    x, bias = b.input("x", "fp32", (3, 8)), b.exp(b.constant(np.ones((1, 8)), "fp32"))
    first, second = (b.reduce_sum(b.add(x, bias), axis=1) for _ in range(2))
    (kernel,) = kernels(b.build(b.mul(first, second)))
    assert len(kernel.reductions()) == 1 and "exp" not in [node.op for node in kernel.nodes()]


@pytest.mark.parametrize("make", [residual_block, skip_connection, layout_chain, eight_bit_chain])
def test_rewrites_change_no_result(backend, make):
    graph = make()
    inputs = [rng.integers(-9, 10, tensor.shape) for tensor in graph.inputs]  # small, so that float sums are exact
    written = tosa_core.run(graph, inputs, backend="numpy", optimize=False)
    np.testing.assert_equal(tosa_core.run(graph, inputs, backend=backend), written)


def test_pads_far_wider_than_the_input_need_no_padded_copy(backend):
    b = Builder()
    x = b.input("x", "int8", (1, 1, 1, 1, 2))
    graph = b.build(b.conv3d(x, np.full((1, 1, 1, 1, 2), 3), pad=8192, stride=8192, input_zp=1))
    (got,) = tosa_core.run(graph, np.full(x.shape, 5), backend=backend).values()
    assert got.reshape(-1).tolist() == [0] * 13 + [24] + [0] * 13


@pytest.mark.parametrize("optimize", [True, False])
def test_a_pool_far_wider_than_its_input_takes_no_more_memory_than_a_fitting_one(backend, optimize):
    b, values = Builder(), rng.integers(-99, 100, (1, 7, 7, 1280)).astype(np.float32)
    x, window = b.input("x", "fp32", values.shape), {"kernel": 1280, "stride": 1280, "pad": (0, 1273, 600, 673)}
    graph = b.build(b.avg_pool2d(x, **window), b.max_pool2d(x, **window))
    mean, top = tosa_core.run(graph, values, backend=backend, optimize=optimize, max_memory=1 << 24).values()
    np.testing.assert_array_max_ulp(mean, values.sum((1, 2), keepdims=True) / 49, 1)
    np.testing.assert_array_equal(top, values.max((1, 2), keepdims=True))


def test_a_sum_that_a_transposed_convolution_crops_may_overflow(backend):
    b, values = Builder(), np.full((1, 1, 1, 70_000), -128)
    taps = np.broadcast_to(np.array([-128, 1])[:, None], (1, 1, 2, 70_000))
    x = b.input("x", "int8", values.shape)
    graph = b.build(b.transpose_conv2d(x, taps, input_zp=127, stride=(1, 2), out_pad=(0, 0, -1, 0)))
    (got,) = tosa_core.run(graph, values, backend=backend).values()
    assert got.reshape(-1).tolist() == [-255 * 70_000]


def test_a_trimmed_window_keeps_every_tap_that_meets_the_input():
    sizes = itertools.product(range(1, 5), range(1, 6), range(-9, 4), range(1, 4), range(1, 4), range(1, 4))
    for *fields, side in sizes:
        whole = Slide(*fields)
        places = [whole.start + tap * whole.dilation for tap in range(whole.taps)]
        meeting = [at for at in places if any(0 <= at + out * whole.stride < side for out in range(whole.outputs))]
        trimmed = whole.trimmed(side)
        kept = [trimmed.start + tap * trimmed.dilation for tap in range(trimmed.taps)]
        assert set(meeting) <= set(kept) <= set(places)
        assert kept == meeting or not meeting or whole.stride > side


@pytest.mark.parametrize("depth", [1, 8])
def test_an_operand_that_is_both_factors_is_not_overwritten_by_the_result(backend, depth):
    b, values = Builder(), rng.integers(-99, 100, (5, 1, depth))
    x = b.input("x", "int16", values.shape)
    (got,) = tosa_core.run(b.build(b.matmul_t(x, x)), values, backend=backend).values()
    np.testing.assert_array_equal(got, (values * values).sum(2, keepdims=True))


def test_a_product_goes_straight_into_a_rescale_that_could_fail(backend):
    b, left, right = Builder(), rng.integers(-9, 9, (1, 9, 8)), rng.integers(-9, 9, (1, 8, 32))
    graph = b.build(b.rescale(b.matmul(b.input("x", "int8", left.shape), b.input("w", "int8", right.shape)), 99, 15))
    (got,) = tosa_core.run(graph, [left, right], backend=backend).values()
    np.testing.assert_array_equal(got, left @ right * 99 + (1 << 14) >> 15)


def test_a_sum_over_one_element_does_not_keep_its_neighbours_apart():
    b = Builder()
    wide = b.rescale(b.input("x", "int8", (1, 1, 50, 8)), scale=3.0, out="int32")
    assert len(kernels(b.build(b.reduce_sum(b.reduce_sum(wide, 1), 2)))) == 1
