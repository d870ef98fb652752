import numpy as np
import pytest

import tosa_core
from tosa_core.accuracy_analysis import sensitivity
from tosa_core.accuracy_analysis.sensitivity import Harm, searched


def worst_first(harms):
    return sorted(harms, key=lambda each: -harms[each].noise)


@pytest.mark.parametrize("hidden", [20, 77, 199])
def test_a_harmful_layer_that_looks_sound_is_found_in_few_trials(hidden):
    noises, tried = {layer: 1 / (10 + layer) ** 2 for layer in range(200)} | {hidden: 5.0}, []

    def noise_of(group):
        tried.append(group)
        return sum(noises[layer] for layer in group)

    harms = searched(range(200), noise_of, 28, worst_first)
    assert worst_first(harms)[:3] == [hidden, 0, 1] and len(harms) == 200 and len(tried) < 40
    assert all(harms[layer] == Harm(noises[layer], True) for layer in worst_first(harms)[:10])


@pytest.fixture(scope="module")
def normalisation():
    """Doubles its input, and divides each row by its length. Only the first row has an outlier."""
    x = np.random.default_rng(0).normal(0, 0.5, (64, 32)).astype(np.float32)
    x[0, 3] = 63.5
    b = tosa_core.Builder()
    y = b.mul(b.input("x", "fp32", x.shape), 2.0, name="doubled")
    total = b.reduce_sum(b.mul(y, y, name="squares"), axis=1, name="total")
    reference = b.build(b.mul(y, b.rsqrt(b.add(total, 1e-6, name="safe"), name="root"), name="y"))

    b = tosa_core.Builder()
    y = b.rescale(b.mul(b.input("x", "int16", x.shape), np.int16([[2]])), scale=1 / 256, out="int8", name="doubled")
    squares = b.rescale(b.mul(y, y), scale=1 / 127, out="int8", name="squares")
    total = b.rescale(b.reduce_sum(b.cast(squares, out="int32"), axis=1), scale=1.0, out="int8", name="total")
    roots = np.rint(512 / np.sqrt(np.arange(-128, 128).clip(1e-9) * 127)).clip(0, 127).astype(np.int8)
    graph = b.build(b.rescale(b.mul(y, b.table(total, roots, name="root")), scale=1 / 4, out="int8", name="y"))
    scales = {"x": 1 / 256, "doubled": 1, "squares": 127, "total": 127, "root": 1 / 512, "y": 1 / 128}
    return lambda: tosa_core.accuracy(graph, x, reference, scales={name: (each, 0) for name, each in scales.items()})


def test_the_layer_whose_outliers_are_squared_ranks_before_the_square(normalisation):
    first, second = normalisation().ranked[:2]
    assert (first.tensor, first.cause, second.tensor) == ("doubled", "outliers", "squares")
    assert "'squares'" in first.explanation and "round to zero" in second.explanation
    assert second.output_snr < first.output_snr


def test_later_layers_keep_to_their_ranges_in_a_trial(normalisation):
    """Unbounded, the root of a total that is rounded to zero would be thousands of times too large."""
    assert all(layer.output_snr > -3 for layer in normalisation().ranked[:3])


def test_compiled_trials_give_the_same_figures(normalisation, monkeypatch):
    figures = []
    for runs in 0, 1e9:
        monkeypatch.setattr(sensitivity, "runs_to_repay", lambda graph, runs=runs: runs)
        figures.append([layer.output_snr for layer in normalisation().layers])
    assert figures[0] == pytest.approx(figures[1], abs=0.05)
