import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_core.plugin import Options
from tosa_jit_backend import JitBackend
from tosa_jit_backend.runtime import executable
from tosa_jit_backend.runtime.driver import TRIAL_CALLS, TRIAL_PERIOD, workers
from tosa_jit_backend.target import Machine

rng = np.random.default_rng(0)
IMAGE = rng.standard_normal((1, 40, 40, 16), np.float32)


@pytest.fixture(scope="module")
def graph():
    b = Builder()
    y = b.conv2d(b.input("x", "fp32", IMAGE.shape), rng.standard_normal((32, 3, 3, 16)), pad=1)
    return b.build(b.reduce_sum(b.tanh(y), axis=3, name="y"))


def test_any_number_of_threads_gives_the_same_bits(graph):
    results = [tosa_core.run(graph, IMAGE, backend="jit", threads=threads)["y"].tobytes() for threads in (1, 2, 5)]
    assert results == results[:1] * 3


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_kernel_gives_the_same_bits_in_slices(monkeypatch, threads):
    b, image = Builder(), rng.integers(-128, 128, (1, 200, 200, 16), np.int8)
    graph = b.build(b.max_pool2d(b.input("x", "int8", image.shape), kernel=9, name="y"))
    monkeypatch.setattr("tosa_jit_backend.planner.BUDGET", 1 << 20)
    model = tosa_core.compile(graph, backend="jit", threads=threads)
    assert np.array_equal(model.run(image)["y"], tosa_core.run(graph, image, backend="numpy")["y"])
    assert len(model.profile(image)) > 2


def test_models_that_run_at_once_do_not_disturb_each_other(graph):
    models = [tosa_core.compile(graph, backend="jit", threads=2) for _ in range(3)]
    expected = [models[0].run(IMAGE * scale)["y"].tobytes() for scale in range(30)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda scale: models[scale % 3].run(IMAGE * scale)["y"].tobytes(), range(30))) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_threaded_model_runs_in_a_forked_child(graph):
    model, context = tosa_core.compile(graph, backend="jit", threads=2), multiprocessing.get_context("fork")
    expected, results = model.run(IMAGE)["y"], context.Queue()
    child = context.Process(target=lambda: results.put(model.run(IMAGE)["y"]))
    child.start()
    np.testing.assert_array_equal(results.get(timeout=60), expected)
    child.join()


def test_idle_workers_fall_asleep_and_the_next_run_wakes_them(graph, monkeypatch):
    model, pools = tosa_core.compile(graph, backend="jit", threads=3), []
    monkeypatch.setattr(executable, "workers", lambda *key: pools.append(workers(*key)) or pools[0])
    model.run(IMAGE)

    def await_sleepers(count, meanwhile):
        deadline = time.monotonic() + 60
        while sum(queue.asleep for queue in pools[0].queues) != count:
            assert time.monotonic() < deadline
            meanwhile()

    for _ in range(2):
        await_sleepers(2, lambda: time.sleep(0.001))
        await_sleepers(0, lambda: model.run(IMAGE))


def test_a_graph_too_small_to_repay_it_starts_no_workers(graph):
    b, before = Builder(), threading.active_count()
    tosa_core.run(b.build(b.abs(b.input("x", "fp32", (10_000,)))), np.ones(10_000), "jit", threads=7)
    assert threading.active_count() == before
    tosa_core.run(graph, IMAGE, "jit", threads=7)
    assert threading.active_count() == before + 6


def test_a_check_that_fails_on_a_worker_is_reported():
    b = Builder()
    x = b.input("x", "int32", (1 << 20,))
    values = np.zeros(x.shape, np.int32)
    values[-3] = 1 << 30
    with pytest.raises(tosa_core.UnpredictableError, match=r"index \[1048573\]"):
        tosa_core.run(b.build(b.add(x, x)), values, backend="jit", threads=4)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_every_chunk_of_many_short_steps_runs_before_the_next_step(threads):
    b, x = Builder(), rng.integers(-128, 128, (1, 24, 24, 32), np.int8)
    y = b.input("x", "int8", x.shape)
    for _ in range(6):
        y = b.rescale(b.conv2d(y, rng.integers(-127, 128, (32, 1, 1, 32))), scale=0.003)
        y = b.transpose(b.max_pool2d(y, kernel=3, pad=1), (0, 2, 1, 3))
    models = [tosa_core.compile(b.build(y), backend="jit", threads=count) for count in (1, threads)]
    for turn in range(100):
        np.testing.assert_equal(*(model.run(np.roll(x, turn)) for model in models))


def test_a_brief_run_tries_going_without_its_threads_and_gives_the_same_bits():
    b, x = Builder(), rng.integers(-128, 128, (1, 24, 24, 32), np.int8)
    graph = b.build(b.conv2d(b.input("x", "int8", x.shape), rng.integers(-127, 128, (32, 3, 3, 32)), name="y"))
    native = JitBackend(Machine.host()).prepare(graph, Options(threads=2))
    expected, alone = tosa_core.run(graph, x, "numpy")["y"], []
    for _ in range(TRIAL_PERIOD + 2 * TRIAL_CALLS):
        alone.append(native._main.is_alone)
        assert np.array_equal(native.run([x])[0], expected)
    half = TRIAL_CALLS // 2
    assert alone[: 4 * half] == [0] * 3 * half + [1] * half
    chosen = alone[4 * half]
    assert alone[4 * half :] == [chosen] * (TRIAL_PERIOD - half) + [1 - chosen] * half


@pytest.mark.parametrize("side", [4, 64])
def test_map_takes_samples_in_any_memory_order_from_where_they_lie(side):
    b = Builder()
    model = tosa_core.compile(b.build(b.negate(b.input("x", "int32", (side, side)), name="y")), "jit", threads=2)
    stack = rng.integers(-99, 99, (9, side, side), np.int32)
    for samples in (stack, stack[::-2], list(stack), [each.T for each in stack], [stack[0]] * 3):
        np.testing.assert_array_equal([each["y"] for each in model.map(samples)], np.negative(samples))
