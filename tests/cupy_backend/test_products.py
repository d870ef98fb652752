import numpy as np
import pytest

import tosa_core
from tosa_cupy_backend.runtime import tuning
from tosa_cupy_backend.runtime.self_test import self_test

WEIGHTS = np.random.default_rng(1).integers(-127, 128, 1 << 17, np.int8)


def weights(*shape):
    return np.resize(WEIGHTS, shape)


@pytest.mark.parametrize(
    ("family", "arch"),
    [
        ("elements", "sm_90"),
        ("rows", "sm_90"),
        ("chain", "sm_90"),
        ("product_int8", "sm_80"),
        ("product_int8", "sm_90"),
        ("product_fp16", "sm_90"),
    ],
)
def test_every_tiling_gives_the_known_answers(device, plan_for, family, arch):
    plan_for(arch)
    assert self_test(family, device()) == b"passed"


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_int8_convolutions_are_exact_at_every_alignment(cuda, plan_for, agrees, arch):
    plan_for(arch)
    b, outputs = tosa_core.Builder(), []
    for channels, columns, options in [(3, 24, {"stride": 2}), (1, 5, {"dilation": 2}), (12, 34, {}), (48, 40, {})]:
        x = b.input(f"x{channels}", "int8", (2, 9, 7, channels))
        total = b.conv2d(x, weights(columns, 3, 3, channels), weights(columns), -7, 3, pad=1, **options)
        outputs.append(b.clamp(b.rescale(total, scale=list(np.linspace(1e-4, 2e-3, columns))), -100, 127))
    assert sum("tile" in label for label in agrees(b.build(*outputs), cuda)) == 4


def test_a_residual_add_is_part_of_the_convolution(cuda, agrees):
    b = tosa_core.Builder()
    x = b.input("x", "int8", (1, 6, 6, 16))
    y = b.rescale(b.conv2d(x, weights(16, 1, 1, 16)), scale=0.004, rounding_mode="DOUBLE_ROUND")
    total = b.add(b.rescale(y, scale=1000.5, out="int32"), b.rescale(x, scale=777.7, out="int32"))
    assert len(agrees(b.build(b.rescale(total, scale=0.0007)), cuda)) == 1


@pytest.mark.parametrize(
    ("dtype", "out", "arch"),
    [("int16", "int48", "sm_75"), ("int16", "int48", "sm_80"), ("fp32", "fp32", "sm_90"), ("bf16", "fp32", "sm_80")],
)
def test_a_computed_right_operand_is_turned_to_suit_the_template(cuda, plan_for, agrees, dtype, out, arch):
    plan_for(arch)
    b = tosa_core.Builder()
    graph = b.build(b.matmul(b.input("a", dtype, (2, 19, 71)), b.input("b", dtype, (2, 71, 38)), out=out))
    copy, product = agrees(graph, cuda, 1e-6 * (out == "fp32"))
    assert copy.startswith("map") and "tile" in product


def test_int16_times_int8_is_exact_at_the_extremes(cuda):
    b = tosa_core.Builder()
    graph = b.build(b.conv2d(b.input("x", "int16", (1, 2, 1, 600)), np.repeat([-128, 127], 600).reshape(2, 1, 1, 600)))
    (found,) = tosa_core.run(graph, np.repeat([-32768, 32767], 600).reshape(1, 2, 1, 600), cuda).values()
    assert found.reshape(2, 2).tolist() == (np.outer([-32768, 32767], [-128, 127]) * 600).tolist()


def test_the_map_that_makes_a_right_operand_writes_it_transposed(cuda, agrees):
    b = tosa_core.Builder()
    heads = b.transpose(b.input("keys", "int8", (2, 16, 3, 8)), (0, 2, 3, 1))
    graph = b.build(b.matmul(b.input("queries", "int8", (6, 5, 8)), b.reshape(heads, (6, 8, 16)), 3, -5))
    assert sum(label.startswith("map") for label in agrees(graph, cuda)) == 1


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_a_product_corrects_for_its_own_zero_points(cuda, plan_for, agrees, arch):
    plan_for(arch)
    b, outputs = tosa_core.Builder(), []
    for depth, zeros in [(21, (-128, 127)), (128, (0, -7)), (64, (9, 0)), (1040, (127, -128))]:
        left, right = (b.input(f"{name}{depth}", "int8", (2, rows, depth)) for name, rows in (("a", 70), ("b", 37)))
        outputs.append(b.matmul(left, b.transpose(right, (0, 2, 1)), *zeros))
    graph = b.build(*outputs)
    assert ["tile" in label for label in agrees(graph, cuda)] == [True] * 4


def test_folded_zero_points_are_exact_at_the_greatest_depth_and_without_the_template(cuda):
    b = tosa_core.Builder()
    graph = b.build(b.matmul(b.input("a", "int8", (1, 2, 32768)), b.input("b", "int8", (1, 32768, 2)), -128, 127))
    left = np.repeat(np.int8([127, -128]), 32768).reshape(1, 2, -1)
    for paths in ({}, {"matrix_template": False}, {"matrix_template": False, "row_template": False}):
        model = tosa_core.compile(graph, cuda, fast_paths=paths)
        (found,) = model.run([left, left.transpose(0, 2, 1)]).values()
        assert found.tolist() == [[[0, -255 * 255 * 32768], [0, 0]]] and "folded_zero_points" in model.fast_paths


@pytest.mark.parametrize("batch", [1, 2])
def test_attention_has_one_product_for_its_projections_and_one_launch_for_the_rest(cuda, agrees, batch):
    b, tokens, width = tosa_core.Builder(), 24, 64
    x = b.input("x", "int8", (batch * tokens, 1, 1, width))

    def heads(order, first, scale, zero):
        total = b.conv2d(x, WEIGHTS[first:][: width * width].reshape(width, 1, 1, width), weights(width), 3)
        split = b.transpose(b.reshape(b.rescale(total, scale=scale, output_zp=zero), (batch, tokens, 2, 32)), order)
        return b.reshape(split, (batch * 2, *split.shape[2:]))

    queries, keys = heads((0, 2, 1, 3), 0, 0.0011, 4), heads((0, 2, 3, 1), 5000, list(np.linspace(1e-3, 2e-3, 64)), -9)
    scores = b.rescale(b.matmul(queries, keys, 4, -9), scale=0.002)
    mixed = b.rescale(b.matmul(scores, heads((0, 2, 1, 3), 9000, 0.0007, 1), 0, 1), scale=0.003)
    graph = b.build(b.reshape(b.transpose(b.reshape(mixed, (batch, 2, tokens, 32)), (0, 2, 1, 3)), x.shape))
    assert [label.count("dot") for label in agrees(graph, cuda)] == [1, 2]


def test_products_with_unlike_epilogues_stay_apart(cuda, agrees):
    b = tosa_core.Builder()
    x = b.input("x", "int8", (16, 1, 1, 16))
    first, second = (b.rescale(b.conv2d(x, weights(16, 1, 1, 16) // each), scale=0.004) for each in (1, 2))
    left, right = (b.reshape(each, (1, 16, 16)) for each in (b.abs(b.cast(first, "int32")), second))
    graph = b.build(b.matmul(b.cast(left, "int8"), b.transpose(right, (0, 2, 1))))
    assert "".join(agrees(graph, cuda)).count("dot") == 3


def test_a_wide_result_is_covered_by_its_bands_of_tiles(cuda, agrees):
    b = tosa_core.Builder()
    assert agrees(b.build(b.conv2d(b.input("x", "int8", (2048, 1, 1, 4)), weights(2048, 1, 1, 4))), cuda)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_a_product_with_few_rows_transposes_its_own_tiles(cuda, plan_for, agrees, arch):
    plan_for(arch)
    b, outputs = tosa_core.Builder(), []
    for depth, columns, zeros in [(21, 16, (0, 0)), (132, 48, (5, -7)), (256, 144, (0, 3))]:
        left, right = b.input(f"a{depth}", "int8", (2, 35, depth)), b.input(f"b{depth}", "int8", (2, depth, columns))
        outputs.append(b.matmul(left, right, *zeros))
    assert ["tile" in label for label in agrees(b.build(*outputs), cuda)] == [True] * 3


def test_tensor_core_rounding_does_not_build_up_along_the_depth(cuda):
    b = tosa_core.Builder()
    graph = b.build(b.matmul(b.input("a", "fp16", (1, 8, 8192)), b.input("b", "fp16", (1, 8192, 8)), out="fp32"))
    left, right = (np.random.default_rng(0).uniform(1, 2, each.shape).astype(np.float16) for each in graph.inputs)
    (found,) = tosa_core.run(graph, [left, right], cuda).values()
    assert abs(np.mean(found / (left.astype(np.float64) @ right) - 1)) < 4 * 2.0**-24


def test_tuning_is_done_once_and_changes_no_result(emulator, agrees, monkeypatch):
    timed = []
    monkeypatch.setenv(tuning.TUNE_VARIABLE, "1")
    monkeypatch.setattr(tuning, "product_seconds", lambda plan, device: timed.append(plan) or [abs(len(timed) - 3)])
    b = tosa_core.Builder()
    graph = b.build(b.conv2d(b.input("x", "int8", (1, 9, 9, 32)), weights(70, 1, 1, 32)))
    labels = agrees(graph, emulator)
    assert labels == [launch.label for launch in timed[2].launches.values()]
    timed.clear()
    assert agrees(graph, emulator) == labels and not timed
