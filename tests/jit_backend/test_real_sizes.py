"""Fast paths at the sizes and on the CPUs for which they are chosen, with each one counted."""

import ml_dtypes
import numpy as np
import pytest

import tosa_core
from tests.tools.machines import HOST, WIDTHS, imitation
from tosa_core import Builder
from tosa_jit_backend import JitBackend

DIRECT = {"winograd": False, "float_winograd": False}


on_each_width = pytest.mark.parametrize("machine", WIDTHS, ids=lambda machine: f"{len(machine.features)}-features")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def uses_while_exact(graph, machine, rng, **options):
    """Floats are small whole numbers, so that their sums are exact in any order."""
    model = tosa_core.compile(graph, JitBackend(machine), threads=2, noisy_scratch=True, verify=True, **options)
    inputs = [rng.integers(*((-8, 8) if x.dtype.is_float else (-128, 128)), x.shape) for x in graph.inputs]
    inputs = [array.astype(x.dtype.numpy) for array, x in zip(inputs, graph.inputs, strict=True)]
    np.testing.assert_equal(model.run(inputs), tosa_core.run(graph, inputs, "numpy", optimize=False))
    return model.fast_paths


@on_each_width
@pytest.mark.parametrize("width", [64, 150, 1500])
def test_a_quantised_softmax_is_two_tables_for_each_row_and_a_sum_of_bytes(machine, width, rng):
    b = Builder()
    x = b.input("x", "int8", (3, 50, width))

    def wide(y, scale, zero_point):
        return b.rescale(y, scale=scale, out="int32", input_zp=zero_point)

    shifted = b.sub(wide(x, 2.0**19, 9), wide(b.reduce_max(x, 2), 2.0**19, 9))
    powers = b.table(b.rescale(shifted, scale=1.03 * 2.0**-19, output_zp=127), rng.integers(-128, 128, 256))
    total = b.rescale(b.reduce_sum(wide(powers, 1, -77), 2), scale=0.9 / width, output_zp=-50)
    factor = b.table(total, rng.integers(-100, 128, 256))
    result = b.rescale(b.mul(wide(powers, 1, -77), wide(factor, 1, -128)), scale=0.0043, output_zp=-100)
    uses = uses_while_exact(b.build(result, total), machine, rng)
    assert uses["row_table"] >= 1 + machine.permutes_bytes
    assert ("byte_sums" in uses) == machine.is_x86


@pytest.mark.parametrize("machine", [*WIDTHS, imitation("arm-dotprod")], ids=range(len(WIDTHS) + 1))
@pytest.mark.parametrize(("taps", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 1, 1), (7, 1, 1), (3, 1, 2)])
def test_depthwise_convolutions_on_even_and_odd_images(machine, taps, stride, dilation, rng):
    b, outputs = Builder(), []
    for side, channels in ((7, 144), (13, 16), (24, 8)):
        x, reach = b.input(f"x{side}", "int8", (2, side, side, channels)), taps // 2 * dilation
        pad = (reach, reach - (side - 1) % stride) * 2
        weights, bias = rng.integers(-128, 128, (taps, taps, channels, 1)), rng.integers(-999, 999, channels)
        y = b.depthwise_conv2d(x, weights, bias, pad=pad, stride=stride, dilation=dilation, input_zp=11)
        outputs.append(b.rescale(y, scale=rng.uniform(1e-3, 3e-3, channels), output_zp=-128))
    uses = uses_while_exact(b.build(*outputs), machine, rng)
    assert ("depthwise_bytes" in uses) == (machine.dots()[0].group == 4)
    assert stride > 1 or machine.vector_bytes < 32 or "grouped_pixels" in uses


@on_each_width
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
def test_padding_is_skipped_for_windows_of_every_kind(machine, dtype, rng):
    b, outputs = Builder(), []
    layers = [
        ((1, 7, 7), (3, 3), {"pad": 1}),
        ((3, 5, 6), (3, 3), {"pad": (2, 0, 0, 2)}),
        ((2, 7, 7), (3, 3), {"pad": 1, "stride": 2}),
        ((1, 6, 9), (5, 5), {"pad": 2}),
        ((2, 4, 40), (3, 2), {"pad": (1, 1, 1, 0)}),
        ((1, 3, 8), (2, 3), {"pad": (3, 3, 1, 1)}),  # some windows are all padding
        ((1, 8, 8), (3, 3), {"pad": 2, "dilation": 2}),
    ]
    for number, (sides, taps, attributes) in enumerate(layers):
        x, weights = b.input(f"x{number}", dtype, (*sides, 24)), rng.integers(-9, 9, (40, *taps, 24))
        outputs.append(b.conv2d(x, weights, input_zp=-128 * (dtype == "int8"), **attributes))
    forced = DIRECT | {"skipped_padding": True, "shared_taps": True}
    uses = uses_while_exact(b.build(*outputs), machine, rng, fast_paths=forced)
    assert uses["skipped_padding"] == (5 if dtype == "fp32" or machine.dots()[0].left != np.int8 else 0)


def test_padding_counts_where_it_is_not_zero_or_meets_an_infinite_weight(rng):
    b, weights = Builder(), rng.integers(1, 9, (16, 3, 3, 8)).astype(np.float32)
    infinite = np.where(np.arange(9).reshape(1, 3, 3, 1) == 0, np.inf, weights)
    x, pads = b.input("x", "fp32", (1, 7, 7, 8)), (0, 0, 1, 1, 1, 1, 0, 0)
    graph = b.build(b.conv2d(b.pad(b.abs(x), pads, 2), weights), b.conv2d(b.pad(b.negate(x), pads), infinite))
    assert "skipped_padding" not in uses_while_exact(graph, HOST, rng, fast_paths=DIRECT | {"skipped_padding": True})


@pytest.mark.parametrize("machine", [HOST, imitation("avx512-bf16")], ids=["host", "imitated"])
@pytest.mark.parametrize("dtype", ["bf16", "fp8e4m3", "fp8e5m2"])
@pytest.mark.parametrize("depth", [62, 63])
def test_narrow_floats_are_multiplied_in_pairs_unless_one_is_left_over(machine, dtype, depth, rng):
    b = Builder()
    left, right = b.input("left", dtype, (2, 37, depth)), b.input("right", dtype, (2, depth, 70))
    model = tosa_core.compile(b.build(b.matmul(left, right, name="y")), JitBackend(machine))
    arrays = [rng.integers(-4, 5, x.shape).astype(np.float32) for x in (left, right)]
    arrays[0][0, 5, 0] = np.nan  # which must not reach the row before
    got = model.run([each.astype(ml_dtypes.bfloat16).astype(left.dtype.numpy) for each in arrays])["y"]
    np.testing.assert_array_equal(got.astype(np.float32), arrays[0] @ arrays[1])
    has_instruction = any(dot.accumulator == "float" and dot.group == 2 for dot in machine.dots())
    assert ("bf16_product" in model.fast_paths) == (has_instruction and depth % 2 == 0)


@on_each_width
@pytest.mark.parametrize(("rows", "length"), [(1, 512), (3, 500)])
def test_a_decoding_step_packs_neither_keys_nor_values(machine, rows, length, rng):
    b = Builder()
    keys, values = (b.input(name, "fp32", (length, 3, 64)) for name in ("keys", "values"))
    scores = b.matmul(b.input("queries", "fp32", (3, rows, 64)), b.transpose(keys, (1, 2, 0)))
    graph = b.build(b.matmul(scores, b.transpose(values, (1, 0, 2))))
    assert uses_while_exact(graph, machine, rng)["unpacked_operand"] == 2


def test_two_rows_share_an_instruction_where_the_depth_fills_its_groups(rng):
    b = Builder()
    deep = b.conv2d(b.input("x", "int8", (1, 14, 15, 72)), rng.integers(-128, 128, (50, 3, 3, 72)), pad=1, input_zp=4)
    stem = b.conv2d(b.input("y", "int8", (1, 16, 16, 4)), rng.integers(-128, 128, (32, 1, 1, 4)))
    assert uses_while_exact(b.build(deep, stem), imitation("arm-i8mm"), rng, fast_paths=DIRECT)["paired_rows"] == 1


@on_each_width
@pytest.mark.parametrize("columns", [5, 16, 24, 40, 96, 144])
def test_rows_that_do_not_fill_their_vectors_are_finished_together(machine, columns, rng):
    b, outputs = Builder(), []
    for number, (sides, depth) in enumerate([((1, 14, 14), 24), ((2, 5, 7), 144), ((1, 1, 3), 16), ((1, 9, 6), 8)]):
        x, other = b.input(f"x{number}", "int8", (*sides, depth)), b.input(f"y{number}", "int8", (*sides, columns))
        plain, summed = (
            b.rescale(
                b.conv2d(x, rng.integers(-127, 128, (columns, 1, 1, depth)), input_zp=3),
                scale=rng.uniform(1e-3, 3e-3, columns),
            )
            for _ in range(2)
        )
        total = b.add(*(b.rescale(y, scale=rng.uniform(2e5, 5e5), out="int32") for y in (summed, other)))
        outputs += [b.conv2d(plain, rng.integers(-9, 9, (4, 3, 3, columns)), pad=1), b.rescale(total, scale=2e-6)]
    uses = uses_while_exact(b.build(*outputs), machine, rng)
    assert "joined_epilogue" in uses or columns % 8 == 0


@on_each_width
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
@pytest.mark.parametrize("rows", [1, 3])
def test_few_rows_read_large_weights_from_several_places(machine, dtype, rows, rng):
    b = Builder()
    x = b.input("x", dtype, (rows, 1, 1, 577))
    layers = (b.conv2d(x, rng.integers(-99, 99, (n, 1, 1, 577)), rng.integers(-99, 99, n)) for n in (512, 1000, 1500))
    assert uses_while_exact(b.build(*layers), machine, rng)["several_streams"] >= 2


@on_each_width
@pytest.mark.parametrize(("taps", "stride"), [(5, 1), (7, 1), (7, 2), (13, 1)])
def test_large_float_windows_go_row_by_row(machine, taps, stride, rng):
    b = Builder()
    x, weights = b.input("x", "fp32", (2, 15, 29, 40)), rng.integers(-9, 9, (taps, taps, 40, 1))
    y = b.depthwise_conv2d(x, weights, rng.integers(-9, 9, 40), pad=taps // 2, stride=stride)
    assert uses_while_exact(b.build(b.clamp(y, 0, 60)), machine, rng)["window_rows"] == 1


@on_each_width
@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [("fp32", (600, 512), (1, 0)), ("int8", (2, 72, 64, 64), (0, 2, 3, 1)), ("int16", (3, 1024, 200), (0, 2, 1))],
)
def test_rows_a_power_of_two_apart_are_transposed_through_a_buffer(machine, dtype, shape, axes, rng):
    b = Builder()
    y = b.transpose(b.input("x", dtype, shape), axes)
    graph = b.build(b.select(rng.random(y.shape) < 0.9, y, 3))
    assert uses_while_exact(graph, machine, rng)["staged_transpose"] == 1


def test_a_rescale_joins_each_group_of_a_convolution_but_never_passes_a_fill(rng):
    b = Builder()
    x = b.input("x", "int8", (1, 20, 20, 64))
    groups = (b.slice(x, (0, 0, 0, first), (1, 20, 20, 16)) for first in range(0, 64, 16))
    sums = b.concat([b.conv2d(group, rng.integers(-127, 128, (16, 3, 3, 16)), pad=1) for group in groups], 3)
    y = b.rescale(sums, scale=rng.uniform(1e-3, 2e-3, 64))
    padded = b.pad(b.concat([b.bitwise_not(x), b.reverse(x, 1)], 3), (0, 0, 1, 1, 1, 1, 0, 0), 7)
    sparse = b.rescale(b.transpose_conv2d(x, rng.integers(-9, 9, (16, 1, 1, 64)), np.arange(16), stride=2), scale=0.1)
    assert uses_while_exact(b.build(y, padded, sparse), HOST, rng)["fused_parts"] >= 1


@on_each_width
def test_a_softmax_of_long_rows_is_one_region_from_its_maximum_on(machine, rng):
    b = Builder()
    x = b.input("x", "fp32", (333, 1001))
    shifted = b.sub(x, b.reduce_max(x, 1))
    graph = b.build(b.mul(shifted, b.reduce_sum(shifted, 1)))
    assert uses_while_exact(graph, machine, rng)["row_blocks"] == 1


@on_each_width
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
def test_a_depthwise_convolution_of_one_channel_is_a_matrix_product(machine, dtype, rng):
    b = Builder()
    x, weights = b.input("x", dtype, (2, 5, 1005, 1)), rng.integers(-99, 99, (3, 10, 1, 72))
    y = b.depthwise_conv2d(x, weights, rng.integers(-99, 99, 72), stride=(1, 5), input_zp=9 * (dtype == "int8"))
    assert uses_while_exact(b.build(y), machine, rng)["matrix_template"] == 1


@on_each_width
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "out_pad"),
    [
        ((2, 33, 31, 64), (3, 4, 4), (2, 2), (-1, -1, -1, -1)),
        ((1, 1, 200, 514), (1, 1, 512), (1, 128), (0, 0, -256, -255)),
        ((1, 9, 11, 24), (8, 6, 2), (3, 2), (7, 0, -1, 5)),
    ],
)
def test_a_transposed_convolution_to_few_channels_is_one_product(machine, dtype, shape, kernel, stride, out_pad, rng):
    b, zero_points = Builder(), (9, -2) if dtype == "int8" else ()
    x, weights = b.input("x", dtype, shape), rng.integers(-99, 99, (*kernel, shape[3]))
    y = b.transpose_conv2d(x, weights, rng.integers(-99, 99, kernel[0]), *zero_points, stride=stride, out_pad=out_pad)
    uses = uses_while_exact(b.build(b.clamp(y, 0, 999) if y.dtype.is_float else b.rescale(y, scale=1e-3)), machine, rng)
    assert uses["joined_phases"] == uses["matrix_template"] == 1


@on_each_width
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
@pytest.mark.parametrize(("sides", "dilation"), [((28, 28), 36), ((14, 40), 24), ((1, 1), 1)])
def test_taps_that_meet_only_padding_are_dropped(machine, dtype, sides, dilation, rng):
    b, zero_points = Builder(), (9, -2) if dtype == "int8" else ()
    x, window = b.input("x", dtype, (2, *sides, 160)), {"pad": dilation, "dilation": dilation}
    dense = b.conv2d(x, rng.integers(-99, 99, (96, 3, 3, 160)), np.arange(96), *zero_points, **window)
    depthwise = b.depthwise_conv2d(x, rng.integers(-99, 99, (3, 3, 160, 1)), np.arange(160), *zero_points, **window)
    assert uses_while_exact(b.build(dense, depthwise), machine, rng)["trimmed_windows"] == 2


def test_padding_times_an_infinite_weight_stays_nan():
    b, weights = Builder(), np.ones((16, 3, 3, 8))
    weights[5, 0, 0] = np.inf
    graph = b.build(b.conv2d(b.input("x", "fp32", (1, 1, 1, 8)), weights, pad=1))
    (got,) = tosa_core.run(graph, np.ones((1, 1, 1, 8), np.float32), "jit").values()
    np.testing.assert_equal(got.reshape(-1), np.where(np.arange(16) == 5, np.nan, 8))


@on_each_width
@pytest.mark.parametrize(("channels", "taps"), [(64, 3), (32, 1), (1, 5)])
def test_a_float_convolution_to_one_channel_runs_in_plain_loops(machine, channels, taps, rng):
    b = Builder()
    x, weights = b.input("x", "fp32", (1, 61, 67, channels)), rng.integers(-99, 99, (1, taps, taps, channels))
    uses = uses_while_exact(b.build(b.conv2d(x, weights, [3], pad=taps // 2)), machine, rng, fast_paths=DIRECT)
    assert "matrix_template" not in uses or machine.vector_bytes < 32


@pytest.mark.parametrize("machine", [*WIDTHS, imitation("arm-dotprod")], ids=range(len(WIDTHS) + 1))
@pytest.mark.parametrize(("taps", "stride", "dilation"), [(17, 2, 1), (31, 1, 1), (34, 1, 2)])
def test_long_depthwise_filters_along_time(machine, taps, stride, dilation, rng):
    b, outputs = Builder(), []
    for axis in (0, 1):
        sides, kernel = ((3, 301), (1, taps)) if axis else ((301, 3), (taps, 1))
        x, weights = b.input(f"x{axis}", "int8", (2, *sides, 80)), rng.integers(-128, 128, (*kernel, 80, 1))
        y = b.depthwise_conv2d(x, weights, np.arange(80), stride=stride, dilation=dilation, input_zp=11)
        outputs.append(b.rescale(y, scale=rng.uniform(1e-3, 3e-3, 80)))
    assert uses_while_exact(b.build(*outputs), machine, rng)["depthwise_template"] == 2


@pytest.mark.parametrize("dtype", ["int8", "int16", "fp32"])
def test_a_wide_average_pool_goes_across_and_then_down(dtype, rng):
    b, zero_points = Builder(), (-100, 7) if dtype == "int8" else ()
    x = b.input("x", dtype, (2, 65, 70, 20))
    graph = b.build(b.avg_pool2d(x, *zero_points, kernel=(15, 11), stride=(2, 1), pad=(7, 7, 3, 9)))
    assert uses_while_exact(graph, HOST, rng)["separable_pool"] == 1
