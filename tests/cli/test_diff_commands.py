"""diff, reduce and fuzz."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

import tosa_core

PLUGIN = """
    import os, signal, time
    import numpy as np
    from tosa_core.plugin import OperatorBackend, hookimpl

    TOSA_API_VERSION = 1

    class Device(OperatorBackend):
        name, kinds = "device", {{"CLAMP"}}

        def compute(self, operator, x):
            y = np.clip(x, operator.attributes["min_val"], operator.attributes["max_val"]).astype(x.dtype)
            if (x > operator.attributes["max_val"]).any():
                {fault}
            return y

    @hookimpl
    def tosa_backends():
        return [Device()]
"""
FAULTS = {
    "wrong": "y = x",
    "crash": "os.kill(os.getpid(), signal.SIGTERM)",
    "hang": "time.sleep(600)",
    "twice": "y = x if (calls := globals().setdefault('calls', [])).append(0) or len(calls) < 3 else y",
    "error": "print('noise'); 1 / 0",
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Arguments for a model whose CLAMP meets its upper limit, in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    b = tosa_core.Builder()
    y = b.clamp(b.bitwise_not(b.input("x", "int8", (4, 4)), name="not"), -50, 50, name="[red]clamp\x1b")
    tosa_core.save(b.build(b.reverse(y, axis=0, name="y")), "model.tosa")
    np.savez("inputs.npz", x=np.arange(-60, 100, 10, np.int8).reshape(4, 4))
    return "model.tosa", "-i", "inputs.npz"


@pytest.fixture
def device(install_plugin):
    return lambda fault: install_plugin("device", PLUGIN.format(fault=FAULTS[fault]))


def test_diff_exits_with_0_or_1_and_reports_in_each_form(cli, model, device, tmp_path):
    device("wrong")
    assert cli("diff", *model, "-b", "numpy").code == 0
    text = cli("diff", *model, "-b", "numpy", "-b", "device,numpy", "--html", "report.html")
    assert (text.code, "[red]clamp\\x1b" in text.out, "\x1b" in text.out) == (1, True, False)
    assert "<!doctype html>" in (tmp_path / "report.html").read_text()
    report = json.loads(cli("diff", *model, "-b", "device,numpy", "--json").out)
    assert (report["ok"], report["first"]["tensor"]) == (False, "[red]clamp\x1b")
    assert cli("diff", *model, "-b", "device").code == 2


def test_a_trace_is_a_dump_and_reduce_cuts_its_fault_out(cli, model):
    cli("run", *model, "--trace", "trace.npz")
    assert cli("diff", *model, "-b", "numpy", "--against", "trace.npz").code == 0
    trace = dict(np.load("trace.npz"))
    trace["y"][0, 0] += 1
    np.savez("trace.npz", **trace)
    assert cli("reduce", *model, "--against", "trace.npz").code == 0
    assert [operator.kind for operator in tosa_core.load("reduced.tosa").operators] == ["REVERSE"]
    assert cli("diff", "reduced.tosa", "-i", "reduced.npz", "--against", "reduced.dump.npz").code == 1


def test_diff_finds_the_samples_that_differ_and_goes_on_past_a_bad_one(cli, model, device, tmp_path):
    device("wrong")
    (tmp_path / "data").mkdir()
    for name, value in {"a": 0, "b": -100, "c": 0.5, "d": -90}.items():
        np.save(tmp_path / "data" / f"{name}.npy", np.full((4, 4), value))
    done = cli("diff", "model.tosa", "--dataset", "data", "-b", "device,numpy", "--json")
    report = json.loads(done.out)
    assert (done.code, list(report["differing"]), list(report["failed"])) == (1, ["b", "d"], ["c"])


@pytest.mark.parametrize("fault", ["error", "crash", "hang"])
def test_diff_goes_on_past_a_sample_on_which_the_backend_fails(fault, cli, model, device):
    device(fault)
    np.savez("data.npz", x=np.int8([0, -100, 0]).repeat(16).reshape(3, 4, 4))
    limit = 3 if fault == "hang" else 60
    done = cli("diff", "model.tosa", "--dataset", "data.npz", "-b", "device,numpy", "--json", "--timeout", limit)
    report = json.loads(done.out)
    assert (done.code, report["ok"], list(report["failed"])) == (1, False, [report["failure"]["sample"]])
    assert report["ran"] == {"device,numpy": {"device": 2, "numpy": 4}}


def test_diff_gives_up_on_a_backend_that_fails_on_sample_after_sample(cli, model, device, monkeypatch):
    device("error")
    monkeypatch.setattr("tosa_core.cli.diff._MOST_FAILURES_IN_A_ROW", 2)
    np.savez("data.npz", x=np.full((5, 4, 4), -100, np.int8))
    done = cli("diff", "model.tosa", "--dataset", "data.npz", "-b", "device,numpy")
    assert (done.code, "the other 3 were not tried" in done.out) == (1, True)


@pytest.mark.parametrize("fault", ["wrong", "error", "crash"])
def test_reduce_leaves_the_one_operator_that_fails(fault, cli, model, device):
    device(fault)
    assert cli("reduce", *model, "-b", "device,numpy", "--trials", 8).code == 0
    assert [operator.kind for operator in tosa_core.load("reduced.tosa").operators] == ["CLAMP"]
    assert next(iter(np.load("reduced.npz").values())).max() > 50


def test_reduce_refuses_a_model_that_works_and_to_overwrite_its_own_inputs(cli, model):
    assert "nothing to reduce" in cli("reduce", *model, "-b", "numpy").err
    assert "would overwrite" in cli("reduce", *model, "-o", "inputs.tosa").err


@pytest.mark.parametrize("fault", ["wrong", "crash", "hang"])
def test_fuzz_saves_each_failure_and_goes_on(fault, cli, device, tmp_path):
    from tosa_core.fuzzing import random_case

    def has_clamp_at_its_limit(seed):
        graph, inputs = random_case(seed, 2, False)
        values = inputs | tosa_core.trace(graph, inputs)
        clamps = (each for each in graph.operators if each.kind == "CLAMP" and each.inputs[0].data is None)
        return any((values[each.inputs[0].name] > each.attributes["max_val"]).any() for each in clamps)

    device(fault)
    seed = next(seed for seed in range(999) if has_clamp_at_its_limit(seed) and not has_clamp_at_its_limit(seed + 1))
    limits = [
        "--max-steps",
        2,
        "--no-floats",
        "--trials",
        int(fault == "wrong"),
        "--timeout",
        3 if fault == "hang" else 60,
    ]
    done = cli("fuzz", "-b", "device", "--seed", seed, "--count", 2, "-o", tmp_path / "out", *limits)
    assert done.code == 1
    assert f"seed {seed}: {fault} on device" in done.out
    assert "1 failed" in done.out
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        f"seed-{seed}.{end}" for end in ("tosa", "npz", "txt", "mlir")
    }


AT_CLAMP = ("-b", "device", "--operator", "clamp", "--type", "int8", "--max-steps", 1, "--trials", 10)


@pytest.mark.parametrize("fault", ["error", "crash", "hang"])
def test_a_backend_that_fails_in_diff_is_a_finding_in_json(fault, cli, model, device):
    device(fault)
    done = cli("diff", *model, "-b", "device,numpy", "--json", "--timeout", 3 if fault == "hang" else 60)
    report = json.loads(done.out)
    assert (done.code, report["ok"], report["failure"]["backend"][:6]) == (1, False, "device")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("wrong", "device: wrong: CLAMP on integers"), ("error", "device: error: ZeroDivisionError: division by zero")],
)
def test_one_case_is_saved_for_a_cause_and_a_known_cause_passes(fault, cause, cli, model, device, tmp_path):
    device(fault)
    done = cli("fuzz", *AT_CLAMP, "--count", 10, "--json", "--junit", "ci/fuzz.xml", "--jobs", 2)
    summary = json.loads(done.out)
    (group,) = summary["causes"]
    assert (done.code, group["cause"], len(group["cases"])) == (1, cause, summary["failed"])
    assert summary["failed"] > 1
    assert [path.stem for path in (tmp_path / "fuzz-failures").glob("*.tosa")] == group["cases"][:1]
    assert len(ElementTree.parse("ci/fuzz.xml").findall("testsuite/testcase/failure")) == summary["failed"]
    for command in group["commands"]:
        assert command in (tmp_path / group["saved"]).with_suffix(".txt").read_text()
        again = cli(*shlex.split(command)[1:], "--json")
        assert (again.code, json.loads(again.out)["causes"][0]["cause"]) == (1, cause)
    (tmp_path / "known.txt").write_text(f"\ufeff# Ours\r\n{cause[:-3]}*  # ticket 7\r\ndevice: hang: *\r\n", "utf-8")
    done = cli("fuzz", *AT_CLAMP, "--count", 10, "--known", "known.txt", "-o", "none")
    assert (done.code, f"{summary['failed']} known" in done.out, (tmp_path / "none").exists()) == (0, True, False)
    assert "Known, but not seen: device: hang: *" in done.out
    assert cli("replay", "fuzz-failures", "-b", "device", "--known", "known.txt").code == 0


def test_kept_cases_replay_and_a_damaged_one_does_not_stop_the_rest(cli, model, tmp_path):
    assert cli("fuzz", "-b", "numpy", "--count", 8, "--keep", "kept").code == 0
    assert cli("replay", "kept", "-b", "numpy").code == 0
    (tmp_path / "kept" / "seed-2.npz").write_text("damaged")
    done = cli("replay", "kept", "-b", "numpy", "--json")
    summary = json.loads(done.out)
    assert (done.code, summary["graphs"], list(summary["not_run"])) == (2, 8, ["kept/seed-2.tosa"])


def test_a_case_as_the_first_release_saved_it_replays(cli, device, tmp_path):
    """Its bf16 inputs are unsigned bit patterns, here of 100, and its report has no cause or command."""
    device("wrong")
    b = tosa_core.Builder()
    tosa_core.save(b.build(b.clamp(b.input("x", "bf16", (1,)), 0, 6)), tmp_path / "seed-3.tosa")
    np.savez(tmp_path / "seed-3.npz", x=np.uint16([0x42C8]))
    (tmp_path / "seed-3.txt").write_text("First wrong tensor: CLAMP")
    done = cli("replay", tmp_path, "-b", "device")
    assert (done.code, "got 100, expected 6" in done.out) == (1, True)


def test_fuzz_can_keep_to_what_a_backend_accepts(cli, model, device):
    device("wrong")
    summary = json.loads(cli("fuzz", "-b", "device", "--accepted", "--count", 6, "--trials", 0, "--json").out)
    assert (summary["graphs"], summary["refused"]) == (6, {})
    assert {goal.split()[0] for goal in summary["coverage"]["missing"]} == {"CLAMP"}


def test_fuzz_stops_when_its_time_is_up_or_it_is_interrupted_and_sums_up(cli, model, monkeypatch):
    from tosa_core.fuzzing.summary import Summary

    assert json.loads(cli("fuzz", "-b", "numpy", "--seconds", 0.5, "--json").out)["interrupted"] is False
    add = Summary.add

    def add_and_interrupt(self, outcome):
        add(self, outcome)
        raise KeyboardInterrupt

    monkeypatch.setattr(Summary, "add", add_and_interrupt)
    done = cli("fuzz", "-b", "numpy", "--json", "--junit", "fuzz.xml")
    assert (done.code, json.loads(done.out)["interrupted"], json.loads(done.out)["graphs"]) == (130, True, 1)
    assert ElementTree.parse("fuzz.xml").getroot().get("tests") == "1"


def test_a_failure_that_does_not_come_again_is_reported_but_not_saved(cli, model, device, tmp_path):
    device("twice")
    done = cli("fuzz", *AT_CLAMP, "--count", 10)
    assert (done.code, "device: wrong: intermittent" in done.out, "to try again: tosa-core" in done.out) == (
        1,
        True,
        True,
    )
    assert not (tmp_path / "fuzz-failures").exists()


def test_an_error_in_the_night_does_not_cost_the_summary(cli, model, device, tmp_path):
    device("wrong")
    (tmp_path / "blocked").touch()
    done = cli("fuzz", *AT_CLAMP, "-o", "blocked", "--json", "--junit", "fuzz.xml")
    summary = json.loads(done.out)
    assert (done.code, summary["causes"][0]["saved"], "cannot make the folder" in summary["error"]) == (1, None, True)
    assert ElementTree.parse("fuzz.xml").getroot().get("errors") == "1"


def test_fuzz_finds_no_difference_and_shows_its_coverage(cli, backend, tmp_path):
    done = cli("fuzz", "-b", backend, "--count", 2 if backend == "cupy-emulated" else 12, "-o", tmp_path)
    assert (done.code, "0 failed, 0 skipped" in done.out, "times run, by type" in done.out) == (0, True, True), done.out


def test_fuzz_refuses_an_unknown_backend(cli):
    done = cli("fuzz", "-b", "absent")
    assert (done.code, "there is no backend 'absent'" in done.err) == (2, True)


def test_fuzz_runs_on_a_dask_cluster(cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        done = cli("fuzz", "-b", "numpy", "--count", 4, "--scheduler", cluster.scheduler_address, "-o", tmp_path)
    assert (done.code, "4 graphs" in done.out) == (0, True)
