import json

import numpy as np
import pytest

import tosa_core
from tosa_core import InputError
from tosa_core.diffing import stages

PAIRS = {
    "x": "pixels",
    "first": "float_relu",
    "second": "float_second",
    "sum": "float_sum",
    "tanh": "float_tanh",
    "head": "float_head",
}


@pytest.fixture(scope="module")
def sound(networks):
    return networks()


def figures(report):
    return np.array([[each.snr, each.own_snr] for each in report.layers[1:]])


def test_layers_are_paired_and_their_scales_found(sound):
    report = tosa_core.accuracy(sound.graph, sound.integers, reference=sound.reference)
    assert {each.tensor: each.reference for each in report.layers} == PAIRS and not report.unpaired
    assert report.samples == 4 and not any(each.fault for each in report.layers)
    for layer in report.layers:
        assert (layer.scale, layer.zero_point) == pytest.approx(sound.encoding(layer.reference), rel=0.005)


def test_the_figures_are_those_of_whole_traces(sound):
    scales = {name: sound.encoding(other) for name, other in PAIRS.items()}
    report = tosa_core.accuracy(sound.graph, sound.pixels, sound.reference, scales=scales)
    integers = [tosa_core.trace(sound.graph, each) for each in sound.integers]
    floats = [tosa_core.trace(sound.reference, each) for each in sound.pixels]
    for layer in report.layers[1:]:
        stored = np.ravel([each[layer.tensor] for each in integers]).astype(float)
        actual = (stored - layer.zero_point) * layer.scale
        expected = np.ravel([each[layer.reference] for each in floats])
        assert layer.snr == pytest.approx(
            10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)), abs=0.01
        )
        assert layer.cosine == pytest.approx(actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected))
        assert layer.levels_used == np.unique(stored).size and layer.peak == np.abs(expected).max()
    (output,) = report.outputs
    assert output.largest_error == pytest.approx(np.abs(actual - expected).max(), rel=1e-4)
    assert output.top_class_agreement == np.mean(actual.reshape(-1, 6).argmax(1) == expected.reshape(-1, 6).argmax(1))


def in_channel_two(change):
    return lambda values: np.concatenate([values[:2], change(values[2:3]), values[3:]])


DAMAGE = {
    "second weights": [
        (lambda w: np.rint(w / 32) * 32, "coarse weights"),
        (lambda w: w[:, ::-1], "wrong weights"),
        (lambda w: w // 2, None),
        (in_channel_two(np.negative), None),
        (in_channel_two(np.zeros_like), "wrong weights"),
    ],
    "first weights": [(np.zeros_like, "wrong weights")],
    "first bias": [
        (np.zeros_like, None),
        (lambda bias: bias + 0.3, None),
        (in_channel_two(lambda bias: bias + 0.3), None),
    ],
    "second bias": [(in_channel_two(lambda bias: bias - 0.3), "wrong offset"), (lambda bias: 3 * bias, None)],
    "first factor": [(lambda m: 2 * m, "wrong scale"), (in_channel_two(lambda m: m / 2), None)],
    "second factor": [(lambda m: 0.5 * m, "wrong scale")],
    "sum factor": [(lambda m: 1.5 * m, "wrong scale")],
    "head factor": [(in_channel_two(lambda m: 1.5 * m), "wrong arithmetic")],
    "second zero point": [(lambda zero: zero + 15, "wrong offset")],
    "tanh table": [(lambda table: table // 32 * 32, None)],
}


@pytest.mark.parametrize(("place", "change", "cause"), [(key, *each) for key, all in DAMAGE.items() for each in all])
def test_a_damaged_layer_is_named_first(networks, place, change, cause):
    made = networks(damage=lambda name, values: change(values) if name == place else values)
    worst = tosa_core.accuracy(made.graph, made.integers[0], made.reference).worst
    assert worst.tensor == place.split()[0] and worst.fault and cause in (None, worst.cause)
    if "in_channel_two" in getattr(change, "__qualname__", ""):
        assert worst.worst_channels[0].index == 2


def test_two_wrong_multipliers_are_both_named_and_no_other_layer(networks):
    gains = {"first factor": 2, "sum factor": 0.7}
    made = networks(damage=lambda name, values: values * gains.get(name, 1))
    report = tosa_core.accuracy(made.graph, made.integers[0], made.reference)
    faults = {each.tensor: float(each.explanation.split()[3]) for each in report.layers if each.fault}
    assert faults == pytest.approx({"first": 2, "sum": 0.7}, rel=0.02)
    for layer in report.layers:
        assert layer.scale == pytest.approx(made.encoding(layer.reference)[0], rel=0.02)


def test_a_wrong_multiplier_on_one_operand_of_a_sum_is_told_from_one_in_that_operand(networks):
    made = networks(damage=lambda name, values: 3 * values if name == "wide0 factor" else values)
    worst = tosa_core.accuracy(made.graph, made.integers[0], made.reference).worst
    assert (worst.tensor, worst.explanation) == ("sum", "it takes 'second' at 3 times its value")


def test_a_bias_shows_the_scale_of_its_own_input_where_a_residual_joins_the_same_layer():
    rng = np.random.default_rng(0)
    weights, bias = rng.integers(-127, 128, (8, 1, 1, 8)), rng.integers(1000, 5000, 8)
    weights[:, 0, 0, 0] = 127
    b = tosa_core.Builder()
    skip, x = (b.input(name, "fp32", (1, 6, 6, 8)) for name in ("skip", "x"))
    reference = b.build(b.add(skip, b.conv2d(x, np.float32(weights / 256), np.float32(bias / 256 / 50))))
    b = tosa_core.Builder()
    skip, x = (b.input(name, "int8", (1, 6, 6, 8)) for name in ("skip", "x"))
    wide = b.rescale(skip, scale=256 * 50 / 20, out="int32")
    graph = b.build(b.rescale(b.add(wide, b.conv2d(x, np.int8(weights), np.int32(bias))), scale=1e-3, out="int8"))
    report = tosa_core.accuracy(graph, list(rng.integers(-128, 128, (2, 1, 6, 6, 8), np.int8)), reference)
    assert [each.scale for each in report.layers[:2]] == pytest.approx([1 / 20, 1 / 50], rel=0.01)
    assert not report.worst.fault and not report.notes


def test_outliers_are_blamed_with_their_channel(networks):
    made = networks(outlier=True)
    worst = tosa_core.accuracy(made.graph, made.integers, made.reference).worst
    assert (worst.tensor, worst.cause, worst.fault) == ("first", "outliers", False) and "channel 5" in worst.explanation


def test_a_range_that_is_too_narrow_is_blamed(networks):
    made = networks(narrowed="float_second")
    worst = tosa_core.accuracy(made.graph, made.integers, made.reference).worst
    assert (worst.tensor, worst.cause) == ("second", "saturation") and worst.saturated > 0.2


def test_every_form_of_samples_gives_the_same_figures(sound, tmp_path):
    def measured(samples, **settings):
        return figures(tosa_core.accuracy(sound.graph, samples, sound.reference, **settings))

    np.savez(tmp_path / "real.npz", pixels=sound.pixels)
    expected = measured(sound.integers, reference_inputs=sound.pixels)
    for samples in {"pixels": sound.pixels[:, 0]}, ({"x": each} for each in sound.pixels), tmp_path / "real.npz":
        assert measured(samples) == pytest.approx(expected, abs=0.3)


def test_the_float_model_may_have_another_layout(sound):
    report = tosa_core.accuracy(sound.graph, sound.pixels.transpose(0, 1, 4, 2, 3), sound.make_float(nchw=True))
    assert figures(report) == pytest.approx(figures(tosa_core.accuracy(sound.graph, sound.pixels, sound.reference)))


def test_samples_may_differ_in_shape(networks):
    made = networks(shape=(1, -1, -1, 3))
    samples = [made.integers[0], made.integers[1][:, :7, :5]]
    report = tosa_core.accuracy(made.graph, samples, made.make_float(shape=(1, -1, -1, 3)))
    assert report.samples == 2 and report.outputs[0].cosine > 0.999


def test_a_large_graph_gives_the_same_report_in_stages(sound, monkeypatch):
    whole = tosa_core.accuracy(sound.graph, sound.integers, sound.reference).to_dict()
    monkeypatch.setattr(stages, "MOST_BYTES_WHOLE", 8)
    assert tosa_core.accuracy(sound.graph, sound.integers, sound.reference).to_dict() == whole


def test_a_cluster_gives_the_same_report(sound):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as client:
        report = tosa_core.accuracy(sound.graph, sound.integers, sound.reference, client=client)
    assert report.to_dict() == tosa_core.accuracy(sound.graph, sound.integers, sound.reference).to_dict()


def test_narrow_floats_are_measured_too():
    def network(dtype):
        b = tosa_core.Builder()
        x = b.input("x", dtype, (200,))
        return b.build(b.sub(b.add(x, 500.0, name="sum"), 500.0, name="difference"))

    report = tosa_core.accuracy(network("fp16"), np.linspace(-1, 1, 200), network("fp32"))
    assert (report.worst.tensor, report.worst.cause) == ("sum", "rounding") and report.outputs[0].snr < 25


def test_what_cannot_be_compared_is_refused_or_listed(sound):
    with pytest.raises(InputError, match="quantised model first"):
        tosa_core.accuracy(sound.reference, sound.pixels, sound.graph)
    with pytest.raises(InputError, match="its reference takes"):
        tosa_core.accuracy(sound.graph, sound.pixels, sound.make_float(shape=(1, 4, 4, 3)))
    with pytest.raises(InputError, match="is not the sample"):
        tosa_core.accuracy(sound.graph, sound.integers[0], sound.reference, reference_inputs=sound.pixels[1])
    with pytest.raises(InputError, match="no samples"):
        tosa_core.accuracy(sound.graph, [], sound.reference)
    report = tosa_core.accuracy(sound.graph, [sound.integers[0, :, 1:], sound.integers[1]], sound.reference)
    assert list(report.failed) == ["0"] and report.samples == 1


def test_the_command_gives_a_table_json_and_labelled_accuracy(sound, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tosa_core.save(sound.graph, "int8.tosa")
    tosa_core.save(sound.reference, "fp32.mlir")
    labels = [tosa_core.run(sound.reference, each)["float_head"].argmax(-1) for each in sound.pixels]
    np.savez("data.npz", x=sound.integers, labels=labels)
    np.savez("one.npz", x=sound.integers[0])
    command = "accuracy", "int8.tosa", "--reference", "fp32.mlir"
    found = json.loads(cli(*command, "--dataset", "data.npz", "--json").out)
    assert [each["tensor"] for each in found["layers"]] == list(PAIRS) and found["worst"]["rank"] == 1
    assert found["accuracy"]["labels"] == 400 and 0.9 < found["accuracy"]["top1"] < found["accuracy"]["top5"] == 1
    result = cli(*command, "-i", "one.npz", "--html", "report.html")
    assert result.code == 0 and "own SNR" in result.out and "Worst layers:" in result.out
    assert "float_second" in (tmp_path / "report.html").read_text("utf-8")


def test_a_layer_that_the_reference_folds_away_is_listed_and_counted_with_the_next(cli, tmp_path):
    def network(dtype, is_folded):
        b, factors = tosa_core.Builder(), np.float32([1, 4]).reshape(1, 1, 1, 2)
        weights = np.float32([[1, 2], [-1, 1]]).reshape(2, 1, 1, 2) * (factors.T if is_folded else 1)
        y = b.conv2d(b.input("x", dtype, (1, 6, 6, 2)), weights, name="conv")
        return b.build(b.tanh(y if is_folded else b.mul(y, factors, name="scaled"), name="y"))

    tosa_core.save(network("bf16", False), model := tmp_path / "bf16.tosa")
    tosa_core.save(network("fp32", True), reference := tmp_path / "fp32.tosa")
    cli("run", model, "--random-inputs", "--save-inputs", inputs := tmp_path / "x.npz")
    found = json.loads(cli("accuracy", model, "-i", inputs, "--reference", reference, "--json").out)
    assert found["unpaired"] == ["conv"] and not found["worst"]["fault"]
    assert [(each["tensor"], each["reference"]) for each in found["layers"]] == [("scaled", "conv"), ("y", "y")]
