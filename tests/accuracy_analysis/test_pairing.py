import numpy as np
import pytest

import tosa_core
from tosa_core import Builder

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-127, 128, (3, 8, 1, 1, 8))
SAMPLE = RNG.integers(-128, 128, (1, 6, 6, 8), np.int8)
SCALES = {"x": (1 / 128, 0)} | {f"y{at}": (1 / 128, 0) for at in range(3)}


def named(graph, layers):
    for operator in graph.operators:
        operator.layer = layers.get(operator.name)
    return graph


def quantized(weights=WEIGHTS):
    b = Builder()
    x = b.input("x", "int8", SAMPLE.shape)
    for at, each in enumerate(weights):
        x = b.rescale(b.conv2d(x, np.int8(each)), scale=1 / 512, out="int8", name=f"y{at}")
    return b.build(x)


def factored():
    """Its second layer is two convolutions, so that no structure matches."""
    b = Builder()
    x = b.conv2d(b.input("x", "fp32", SAMPLE.shape), np.float32(WEIGHTS[0] / 512), name="f0")
    x = b.conv2d(x, np.eye(8, dtype=np.float32)[::-1].reshape(8, 1, 1, 8), name="reversed")
    x = b.conv2d(x, np.float32(WEIGHTS[1, ..., ::-1] / 512), name="f1")
    return b.build(b.conv2d(x, np.float32(WEIGHTS[2] / 512), name="f2"))


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_layers_name_pairs_it_where_the_structure_differs(is_damaged):
    weights = np.stack([WEIGHTS[0], WEIGHTS[1, ::-1] if is_damaged else WEIGHTS[1], WEIGHTS[2]])
    graph, reference = named(quantized(weights), {"y1": "mix"}), named(factored(), {"reversed": "mix", "f1": "mix"})
    report = tosa_core.accuracy(graph, SAMPLE, reference, scales=SCALES)
    assert [each.reference for each in report.layers] == ["x", "f0", "f1", "f2"] and not report.unpaired
    assert [each.tensor for each in report.layers if each.fault] == ["y1"] * is_damaged


def test_a_model_that_takes_and_gives_floats_has_one_layer_for_each_conversion():
    b = Builder()
    steps = b.add(b.mul(b.input("x", "fp32", SAMPLE.shape), 128.0), 3.0)
    sums = b.conv2d(b.cast(steps, out="int8", name="in"), np.int8(WEIGHTS[0]), input_zp=3)
    y = b.rescale(sums, scale=1 / 512, output_zp=-5, out="int8", name="y")
    graph = b.build(b.mul(b.sub(b.cast(y, out="fp32"), -5.0), 1 / 128, name="out"))
    b = Builder()
    reference = b.build(b.conv2d(b.input("x", "fp32", SAMPLE.shape), np.float32(WEIGHTS[0] / 512)))
    report = tosa_core.accuracy(graph, RNG.uniform(-0.9, 0.9, SAMPLE.shape), reference)
    assert [(each.tensor, each.operator) for each in report.layers] == [
        ("in", "CAST"),
        ("y", "CONV2D"),
        ("out", "CAST"),
    ]
    assert not report.unpaired and not report.worst.fault and report.outputs[0].cosine > 0.999


def test_a_far_off_guess_at_two_inputs_is_put_right_by_a_later_table():
    """The table shows the scale of the square, and the cache has that of what is written into it."""
    places, table = np.int32([[5, 2]]), np.rint(np.tanh(np.arange(-128, 128) / 64) * 127).astype(np.int8)

    def network(dtype, narrowed, squashed):
        b = Builder()
        x, cache = b.input("x", dtype, (1, 2, 64)), b.input("cache", dtype, (1, 8, 64))
        joined = b.scatter(cache, b.input("places", "int32", (1, 2)), narrowed(b, x))
        return b.build(squashed(b, b.mul(joined, joined)))

    graph = network(
        "int8",
        lambda b, x: b.rescale(x, scale=0.5, out="int8"),
        lambda b, x: b.table(b.rescale(x, scale=1 / 128, out="int8"), table),
    )
    reference = network("fp32", lambda b, x: x, lambda b, x: b.tanh(x))
    x, cache = (RNG.integers(-127, 128, (1, rows, 64), np.int8) for rows in (2, 8))
    report = tosa_core.accuracy(graph, [x, cache, places], reference)
    assert [each.scale for each in report.layers[:2]] == pytest.approx([8192**-0.5 / 2, 8192**-0.5], rel=0.02)
    assert not report.worst.fault and not report.notes


def test_a_clamp_with_the_files_scale_only_repeats_the_loss_before_it():
    b = Builder()
    y = b.rescale(
        b.conv2d(b.input("x", "int8", SAMPLE.shape), np.int8(WEIGHTS[0])), scale=1 / 512, out="int8", name="y0"
    )
    graph = b.build(b.clamp(y, min_val=0, max_val=127, name="y1"))
    b = Builder()
    y = b.conv2d(b.input("x", "fp32", SAMPLE.shape), np.float32(WEIGHTS[0] / 512))
    reference = b.build(b.clamp(y, min_val=0.0, max_val=np.inf))
    last = tosa_core.accuracy(graph, SAMPLE, reference, scales=dict.fromkeys(["x", "y1"], (1 / 128, 0))).ranked[-1]
    assert last.tensor == "y1" and last.output_snr is None
