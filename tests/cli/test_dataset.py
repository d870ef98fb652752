import hashlib
import json
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_core.datasets import blocks, chunks, known_faults, samples

SCORES = np.int32([[1, 9, 2], [7, 1, 2], [1, 2, 3], [5, 6, 1]])
LABELS = [1, 0, 2, 0]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, kind in ("m.tosa", "add"), ("other.tosa", "mul"):
        b = Builder()
        x = b.input("x", "int32", (1, -1))
        tosa_core.save(b.build(getattr(b, kind)(x, x, name="y")), name)
    np.savez_compressed("stack.npz", x=SCORES, labels=LABELS)


@pytest.fixture
def run(cli):
    return lambda *arguments, model="m.tosa": cli("run", model, "--backend", "numpy", "--dataset", *arguments)


@pytest.mark.parametrize("order", "CF")
def test_a_stacked_file_gives_a_stacked_file_and_an_accuracy(run, order):
    np.savez("stack.npz", x=np.array(SCORES, order=order), labels=LABELS)
    result = run("stack.npz", "-o", "out.npz")
    assert result.code == 0 and "accuracy: 75.00% (3 of 4)" in result.out
    assert np.load("out.npz")["y"].tolist() == (2 * SCORES[:, None]).tolist() and not Path("out.npz.parts").exists()


def test_labels_follow_a_folders_natural_order(run):
    Path("data").mkdir()
    for number, row in zip((1, 2, 10, 11), SCORES, strict=True):
        np.save(f"data/s{number}.npy", row)
    np.save("data/labels.npy", LABELS)
    assert "(3 of 4)" in run("data", "--labels", "data/labels.npy").out


def test_bad_samples_are_named_and_the_rest_go_on(run):
    Path("data").mkdir()
    Path("data/damaged.npz").write_text("not an archive")
    for name, row in {"good": [1], "lossy": [0.5], "overflowing": [2**30], "well": [2]}.items():
        np.savez(f"data/{name}.npz", x=row)
    result = run("data", "-o", "out")
    assert result.code == 2 and all(f"sample '{name}'" in result.err for name in ("damaged", "lossy", "overflowing"))
    assert {path.stem: np.load(path)["y"].item() for path in Path("out").glob("*.npz")} == {"good": 2, "well": 4}


def test_resuming_redoes_only_what_is_missing_damaged_or_changed(run):
    run("stack.npz", "-o", "out")
    Path("out/000000.npz").unlink()
    Path("out/000001.npz").write_bytes(b"")
    np.savez("stack.npz", x=np.int32([*SCORES[:3], [9, 0, 0]]), labels=LABELS)
    kept = Path("out/000002.npz").stat().st_ino
    result = run("stack.npz", "-o", "out")
    assert "3 ran, 1 were already done" in result.out and "(4 of 4)" in result.out
    assert Path("out/000002.npz").stat().st_ino == kept


def test_results_of_another_model_and_foreign_folders_are_refused(run):
    run("stack.npz", "-o", "out")
    assert "another model" in run("stack.npz", "-o", "out", model="other.tosa").err
    assert "not results" in run("stack.npz", "-o", ".").err
    assert np.load("out/000000.npz")["y"].tolist() == [[2, 18, 4]]


def test_a_graph_with_variables_runs_in_order_and_does_not_resume(run):
    b = Builder()
    total = b.variable("total", "int32", (1, 3), 0)
    b.variable_write(total, y := b.add(b.variable_read(total), b.input("x", "int32", (1, 3)), name="y"))
    tosa_core.save(b.build(y), "m.tosa")
    assert run("stack.npz", "-o", "out").code == 0
    assert np.load("out/000003.npz")["y"].tolist() == [SCORES.sum(axis=0).tolist()]
    assert "cannot resume" in run("stack.npz", "-o", "out").err


def test_a_stacked_file_is_never_held_whole(run, monkeypatch):
    class EagerReader(ThreadPoolExecutor):
        """Always wins the race with the model's thread, which is when most is held."""

        def submit(self, *call):
            wait([future := super().submit(*call)])
            return future

    monkeypatch.setattr(blocks, "ThreadPoolExecutor", EagerReader)
    np.savez("large.npz", x=np.zeros((800, 25_000), np.int32))
    run("stack.npz")
    tracemalloc.start()
    assert run("large.npz").code == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("large.npz").stat().st_size / 5


def test_a_scheduler_gives_the_same_results(run):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(processes=False, n_workers=1, dashboard_address=None) as cluster:
        assert run("stack.npz", "-o", "out.npz", "--scheduler", cluster.scheduler_address).code == 0
    assert np.load("out.npz")["y"].tolist() == (2 * SCORES[:, None]).tolist()


def test_labels_counted_from_one_give_no_accuracy(run):
    np.savez("stack.npz", x=SCORES, labels=np.add(LABELS, 1))
    result = run("stack.npz")
    assert result.code == 2 and "label 3 is not a class number" in result.err and "accuracy" not in result.out


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_another_data_sets_folder_is_refused_untouched(run):
    run("stack.npz", "-o", "out")
    before = contents("out")
    np.save("other.npy", SCORES[:2] + 1)
    result = run("other.npy", "-o", "out")
    assert result.code == 2 and "'000002.npz', '000003.npz'" in result.err and contents("out") == before


def test_results_of_samples_that_are_gone_are_reported_and_left(run):
    run("stack.npz", "-o", "out")
    before = contents("out")
    np.save("fewer.npy", SCORES[:3])
    result = run("fewer.npy", "-o", "out")
    assert result.code == 0 and "'000003.npz'" in result.err and contents("out") == before


def test_a_failed_samples_earlier_result_is_set_aside(run):
    run("stack.npz", "-o", "out")
    before = contents("out")
    np.savez("stack.npz", x=np.int32([*SCORES[:3], [2**30] * 3]))
    assert "000003.npz.stale" in run("stack.npz", "-o", "out").err
    assert contents("out")["000003.npz.stale"] == before["000003.npz"] and "000003.npz" not in contents("out")


def test_suffixes_have_any_case_and_other_files_are_reported(run):
    Path("data/more").mkdir(parents=True)
    for name in "a.npy", "b.NPY", "c.txt":
        with Path("data", name).open("wb") as file:
            np.save(file, SCORES[0])
    result = run("data", "-o", "OUT.NPZ")
    assert result.code == 0 and "'c.txt', 'more'" in result.err and np.load("OUT.NPZ")["y"].shape == (2, 1, 3)


@pytest.mark.parametrize("name", ["y.npy", "y.CSV"])
def test_a_files_name_does_not_become_a_folder(run, name):
    assert run("stack.npz", "-o", name).code == 2 and not Path(name).exists()


def write_as_the_first_release(folder, wrong):
    """Its manifest, and an archive for each sample with the digest of the inputs as its comment."""
    Path(folder).mkdir()
    model = hashlib.sha256(Path("m.tosa").read_bytes()).hexdigest()
    origin = {"model": model, "backend": ["numpy"], "setting of --optimize": True, "setting of --check": True}
    Path(folder, "tosa-core-run.json").write_text(json.dumps(origin))
    for index, row in enumerate(SCORES):
        np.savez(path := f"{folder}/{index:06}.npz", y=wrong)
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = hashlib.sha256(b"('x', '<i4', (1, 3))" + row.tobytes()).hexdigest().encode()


@pytest.mark.parametrize(("output", "folder"), [("out", "out"), ("out.npz", "out.npz.parts")])
def test_the_first_releases_results_are_computed_again(run, output, folder):
    write_as_the_first_release(folder, np.zeros((1, 3), np.int32))
    result = run("stack.npz", "-o", output)
    assert result.code == 0 and "4 ran" in result.out and result.err.count("may be wrong") == 1
    last = np.load("out.npz")["y"][3] if output == "out.npz" else np.load("out/000003.npz")["y"]
    assert last.tolist() == [[10, 12, 2]]


def test_the_first_releases_digests_still_tell_its_inputs(run):
    write_as_the_first_release("out", np.zeros((1, 3), np.int32))
    np.savez("fewer.npz", x=SCORES[:3])
    np.savez("others.npz", x=SCORES[:3] + 1)
    assert "is from other inputs" in run("others.npz", "-o", "out").err
    assert run("fewer.npz", "-o", "out").code == 0


def test_a_resumed_run_finds_each_changed_sample_among_blocks(run, monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_SAMPLES", 3)
    values = np.random.default_rng(0).integers(-99, 99, (10, 5), np.int32)
    np.savez("stack.npz", x=values, labels=values.argmax(1))
    run("stack.npz", "-o", "out")
    values[2, :4], values[9, 4] = values[2, [2, 3, 0, 1]], 100  # one keeps its sum, and one changes only its last bytes
    np.savez("stack.npz", x=values, labels=values.argmax(1))
    result = run("stack.npz", "-o", "out")
    assert "2 ran, 8 were already done" in result.out and "(10 of 10)" in result.out
    assert np.load("out/000009.npz")["y"].tolist() == [(2 * values[9]).tolist()]


@pytest.mark.parametrize("backend", ["numpy", "jit"])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_blocks_of_scalars_keep_their_order_and_their_one_bad_sample(cli, monkeypatch, backend, names):
    monkeypatch.setattr(samples, "BLOCK_SAMPLES", 4)
    b = Builder()
    inputs = [b.input(name, "int32", ()) for name in names]
    tosa_core.save(b.build(b.add(inputs[0], inputs[-1], name="y")), "sum.tosa")
    values = np.arange(10, dtype=np.int32)
    command = "run", "sum.tosa", "--backend", backend, "--dataset", "s.npz", "-o", "out.npz"
    np.savez("s.npz", **dict.fromkeys(names, np.where(values == 5, 2**30, values)))
    result = cli(*command)
    assert "9 ran" in result.out and "sample '000005'" in result.err
    np.savez("s.npz", **dict.fromkeys(names, values))
    assert "1 ran" in cli(*command).out and np.load("out.npz")["y"].tolist() == (2 * values).tolist()


def test_each_result_is_computed_again_once_for_a_later_fault(run, monkeypatch):
    run("stack.npz", "-o", "out")
    monkeypatch.setattr(known_faults, "FIXED_FAULTS", (*known_faults.FIXED_FAULTS, "a later fault"))
    np.save("half.npy", SCORES[:2])
    assert "Fixed since then: a later fault" in run("half.npy", "-o", "out").err
    assert "2 ran, 2 were already done" in run("stack.npz", "-o", "out").out
    result = run("stack.npz", "-o", "out")
    assert "0 ran" in result.out and not result.err


@pytest.fixture
def interrupted(run, monkeypatch):
    """Leaves samples 0 and 1 in one chunk of `out.npz.parts`, and sample 2 in another."""
    monkeypatch.setattr(chunks, "MOST_SAMPLES", 2)
    monkeypatch.setattr(chunks, "MOST_SECONDS", 1000)
    np.save("bad.npy", np.int32([*SCORES[:3], [2**30] * 3]))
    assert run("bad.npy", "-o", "out.npz").code == 3 and not Path("out.npz").exists()
    return sorted(Path("out.npz.parts/chunks").iterdir())


@pytest.mark.parametrize(("damaged", "summary"), [(None, "1 ran, 3 were"), (0, "3 ran, 1 were"), (1, "2 ran, 2 were")])
def test_a_stacked_file_resumes_from_its_whole_chunks_and_leaves_nothing(run, interrupted, damaged, summary):
    if damaged is not None:
        interrupted[damaged].write_bytes(interrupted[damaged].read_bytes().replace(b"NUMPY", b"NUMPZ", 1))
    for draft in ".out.npz.part", f"out.npz.parts/.{'a' * 16}.part", f"out.npz.parts/chunks/.{'0' * 16}.part":
        Path(draft).touch()
    result = run("stack.npz", "-o", "out.npz")
    assert summary in result.out and "(3 of 4)" in result.out
    assert np.load("out.npz")["y"].tolist() == (2 * SCORES[:, None]).tolist() and not list(Path().glob("*.part*"))


def test_a_changed_sample_in_a_chunk_runs_again(run, interrupted):
    np.save("changed.npy", changed := np.int32([[4, 4, 4], *SCORES[1:]]))
    assert "2 ran, 2 were" in run("changed.npy", "-o", "out.npz").out
    assert np.load("out.npz")["y"].tolist() == (2 * changed[:, None]).tolist()


def test_chunks_of_other_samples_are_reported_and_left(run, interrupted):
    np.save("other.npy", SCORES[:2] + 1)
    assert "Choose another folder" in run("other.npy", "-o", "out.npz").err
    np.save("fewer.npy", SCORES[:2])
    assert "'000002'" in run("fewer.npy", "-o", "out.npz").err
    assert len(np.load("out.npz")["y"]) == 2 and interrupted[1].exists()


def test_outputs_of_several_shapes_stay_as_a_file_for_each_sample(run):
    Path("data").mkdir()
    for name, row in {"a": [1], "b": [2, 3]}.items():
        np.save(f"data/{name}.npy", row)
    assert "varies in shape" in run("data", "-o", "out.npz").err
    assert np.load("out.npz.parts/b.npz")["y"].tolist() == [[4, 6]] and not Path("out.npz").exists()


def test_samples_before_a_files_early_end_are_kept(run):
    np.save("cut.npy", SCORES)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-1])
    assert "ends before its last sample" in run("cut.npy", "-o", "out.npz").err
    assert "1 ran, 3 were" in run("stack.npz", "-o", "out.npz").out


def test_a_folder_for_each_class_gives_top_one_and_top_five(run):
    b = Builder()
    tosa_core.save(b.build(b.identity(b.input("x", "int8", (1, 7)), name="y")), "m.tosa")
    for name in "abcdefg":
        Path("data", name).mkdir(parents=True)
        np.save(f"data/{name}/0.npy", np.int8([7, 6, 5, 4, 3, 2, 1]))
    assert "top-1: 14.29%, top-5: 71.43%" in run("data", "-o", "out").out and Path("out/g_0.npz").exists()
    Path("data/a/0.npy").unlink()
    result = run("data")
    assert "accuracy" not in result.out and "--classes" in result.err
    Path("classes.txt").write_text("\n".join("gfedcba"))
    assert "top-1: 16.67%, top-5: 83.33%" in run("data", "--classes", "classes.txt").out
