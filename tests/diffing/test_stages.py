import tracemalloc

import numpy as np
import pytest

import tosa_core
from tosa_core.diffing import pieces, stages
from tosa_core.plugin import OperatorBackend

SIZE = 100_000


@pytest.fixture(autouse=True)
def small_stages(monkeypatch):
    monkeypatch.setattr(stages, "MOST_BYTES_WHOLE", 64 * SIZE)


def chain(dtype="int32", length=100):
    b = tosa_core.Builder()
    x = first = b.input("x", dtype, (SIZE,))
    for step in range(length):
        x = b.add(x, first, name=f"sum{step}")
    return b.build(x)


class Adder(OperatorBackend):
    name, kinds = "adder", ("ADD",)

    def __init__(self, faulty=None):
        self.faulty = faulty

    def compute(self, operator, first, second):
        return first + second + first.dtype.type(operator.name == self.faulty)


def with_peak(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["int32", "fp32"])
def test_a_large_graph_is_judged_without_holding_its_tensors(dtype):
    graph, x = chain(dtype), np.ones(SIZE, np.int8)
    assert tosa_core.diff(chain(dtype, 20), x, [Adder(), "numpy"]).ok
    report, peak = with_peak(lambda: tosa_core.diff(graph, x, [Adder("sum57")]))
    assert [each.tensor for each in report.findings] == ["sum57"] and peak < 4 * SIZE * 60
    assert len(report.sources[0].verdicts) == report.sources[0].ran["adder"] == 100
    assert report.sources[0].verdicts[-1].drift == 1


def test_a_dump_of_a_few_tensors_is_judged_without_holding_the_rest():
    dump = {"sum49": np.full(SIZE, 51, np.int32), "sum99": np.full(SIZE, 100, np.int32)}
    report, peak = with_peak(lambda: tosa_core.diff(chain(), np.ones(SIZE, np.int32), against=dump))
    assert report.first.tensor == "sum99" and len(report.first.suspects) == 50 and peak < 4 * SIZE * 60


def test_a_dump_of_every_tensor_is_read_as_it_is_judged(tmp_path):
    np.savez(tmp_path / "d.npz", **{f"sum{at}": np.full(SIZE, at + 2 + (at >= 57), np.int32) for at in range(100)})
    report, peak = with_peak(lambda: tosa_core.diff(chain(), np.ones(SIZE, np.int32), against=tmp_path / "d.npz"))
    assert [each.tensor for each in report.findings] == ["sum57"] and peak < 4 * SIZE * 60
    assert [each.drift for each in report.sources[0].verdicts] == [0] * 57 + [1] * 43


def test_the_rule_of_thumb_is_applied_without_holding_every_tensor():
    b = tosa_core.Builder()
    x = b.input("x", "fp32", (100, SIZE // 100))
    for _ in range(40):  # each step doubles the width of the bounds, and keeps the values
        x = b.sub(b.add(x, b.identity(x)), x)
    graph, values = b.build(x), np.ones(x.shape, np.float32)
    report, peak = with_peak(lambda: tosa_core.diff(graph, values, against={x.name: 2 * values}))
    assert "rule of thumb" in report.first.rule and peak < 4 * SIZE * 80


@pytest.mark.parametrize("error", [0, 1e-3])
def test_bounds_carried_in_pieces_are_the_same(monkeypatch, error):
    b, x = tosa_core.Builder(), np.random.default_rng(0).normal(0, 1, (2, 7, 7)).astype(np.float32)
    x[0, :3] = 0
    given = b.input("x", "fp32", x.shape)
    powers = b.exp(b.reshape(b.matmul(b.tanh(given), given), (1, 2, 7, 7)))
    graph = b.build(b.add(b.mul(powers, b.reciprocal(b.reduce_sum(powers, axis=3))), 1.0, name="y"))
    dump, verdicts = {"y": tosa_core.run(graph, x)["y"] + np.float32(error)}, []
    for most in 1000, 30:
        monkeypatch.setattr(pieces, "MOST_VALUES", most)
        (verdict,) = tosa_core.diff(graph, x, against=dump).sources[0].verdicts
        verdicts.append((verdict.status, verdict.wrong, verdict.ratio and pytest.approx(verdict.ratio)))
    assert verdicts[0] == verdicts[1] and (verdicts[0][0] == "wrong") == bool(error)


def test_a_fault_that_needs_the_whole_graph_is_still_found():
    class Forgetful(Adder):
        def prepare(self, graph, options):
            is_long = options.optimize and len(graph.operators) > 10
            return OperatorBackend.prepare(Adder("sum15" if is_long else None), graph, options)

    assert tosa_core.diff(chain(length=20), np.ones(SIZE, np.int32), [Forgetful()]).first.fused


def test_a_trace_is_written_as_it_is_made(cli, tmp_path):
    tosa_core.save(chain(), model := tmp_path / "m.tosa")
    np.save(x := tmp_path / "x.npy", np.ones(SIZE, np.int32))
    cli("run", model, "-i", x, "--trace", tmp_path / "t.npz", "--tensor", "sum0")
    result, peak = with_peak(lambda: cli("run", model, "-i", x, "--trace", tmp_path / "t.npz"))
    assert result.code == 0 and peak < 4 * SIZE * 30
    assert [(name, array[0]) for name, array in np.load(tmp_path / "t.npz").items()] == [
        (f"sum{step}", step + 2) for step in range(100)
    ]


@pytest.mark.parametrize(
    ("left", "right"), [((3, 5, 8), (3, 8, 6)), ((1, 7, 5, 8), (1, 7, 8, 6)), ((2, 7, 1, 8), (2, 7, 8, 6))]
)
def test_a_product_with_any_batch_axes_is_carried_in_pieces_of_its_rows(monkeypatch, left, right):
    monkeypatch.setattr(pieces, "MOST_VALUES", 16)
    b, rng = tosa_core.Builder(), np.random.default_rng(0)
    x, weights = rng.standard_normal(left, np.float32), rng.standard_normal(right, np.float32)
    graph = b.build(b.reverse(b.matmul(b.input("x", "fp32", left), weights), 1, name="y"))
    right_answer = np.flip(x @ weights, 1)
    assert tosa_core.diff(graph, x, against={"y": right_answer}).ok
    assert not tosa_core.diff(graph, x, against={"y": right_answer + 1e-3}).ok
