import numpy as np
import pytest

import tosa_core
from tosa_core.diffing.places import in_words


@pytest.fixture
def dumped():
    """Each of 50 layers is off by 1 in one element, and layer 41 has eight channels zeroed too."""
    b = tosa_core.Builder()
    y = b.input("x", "int16", (1, 3, 3, 64))
    for layer in range(50):
        y = b.bitwise_not(y, name=f"layer{layer}")
    x = value = np.arange(576, dtype=np.int16).reshape(1, 3, 3, 64)
    dump = {}
    for layer in range(50):
        value = dump[f"layer{layer}"] = ~value + (x == layer)
        if layer == 41:
            value[..., 8:16] = 0
    return b.build(y), x, dump


def test_the_worst_layer_is_described_and_rounding_is_listed_apart(dumped):
    graph, x, dump = dumped
    report = tosa_core.diff(graph, x, against=dump)
    assert (report.first.tensor, report.worst.tensor) == ("layer0", "layer41")
    assert [each.tensor for each in report.findings if not each.rounding] == ["layer41"]
    assert "Worst wrong tensor: BITWISE_NOT 'layer41'" in str(report)
    assert "50 wrong (49 only by rounding)" in str(report)
    assert report.to_dict()["worst"]["worst"]


def test_a_tolerance_leaves_only_the_damage(dumped):
    graph, x, dump = dumped
    (finding,) = tosa_core.diff(graph, x, against=dump, tolerance=1).findings
    assert (finding.tensor, finding.wrong, finding.where) == ("layer41", 72, "channels 8 to 15 (axis 3)")
    with pytest.raises(tosa_core.InputError, match="tolerance must be a whole number"):
        tosa_core.diff(graph, x, against=dump, tolerance=0.5)


def test_an_index_has_no_tolerance():
    b = tosa_core.Builder()
    graph = b.build(b.argmax(b.input("x", "int8", (1, 3)), 1, name="y"))
    report = tosa_core.diff(graph, np.int8([[1, 5, 2]]), against={"y": [2]}, tolerance=1)
    assert (report.first.tensor, report.first.rounding) == ("y", False)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[:], None),
        (np.s_[:, 0, :, 61:], "row 0 (axis 1); channels 61 to 63 (axis 3)"),
        (np.s_[..., 7::8], "channels 7 to 63 in steps of 8 (axis 3)"),
        (np.s_[..., [0, 1, 5]], "channels 0 to 1, 5 (axis 3)"),
        (np.s_[..., [0, 2, 5, 9, 20]], "5 of 64 channels, from 0 to 20 (axis 3)"),
    ],
)
def test_places_are_put_in_words(index, words):
    wrong = np.zeros((1, 4, 4, 64), bool)
    wrong[index] = True
    assert in_words(wrong, is_image=True) == words


def test_places_that_scattered_errors_miss_by_chance_are_not_named():
    wrong = np.random.default_rng(0).random((1, 48, 48, 8)) < 0.005
    assert not wrong.any((0, 2, 3)).all()
    assert in_words(wrong, is_image=True) is None
    wrong[..., :5] = False
    assert in_words(wrong, is_image=True).endswith("channels 5 to 7 (axis 3)")
