"""Variables stay with their backend, and a SCATTER into one writes only its rows."""

import gc
import multiprocessing
import tracemalloc

import numpy as np
import pytest

import tosa_core
from tosa_core import Builder
from tosa_core.ir import Compilation, Loop, Target, all_steps
from tosa_core.plugin import OperatorBackend, Options
from tosa_core.transforms.pipeline import lower

ROWS, WIDTH, LARGEST = 50, 8, 2**31 - 1


def step(b, cache, tokens):
    """Writes rows, and then reads them in a sum that can overflow."""
    at, rows = b.input("at", "int32", (1, tokens)), b.input("rows", "int32", (1, tokens, WIDTH))
    written = b.scatter(cache, at, rows, name="present")
    return written, b.add(b.gather(written, at), 1, name="y")


def with_variable(backend, tokens=1, **options):
    b = Builder()
    cache, calls = b.variable("past", "int32", (1, ROWS, WIDTH), 0), b.variable("calls", "int32", (), 0)
    b.variable_write(calls, b.add(b.variable_read(calls), 1))
    written, y = step(b, b.variable_read(cache), tokens)
    b.variable_write(cache, written)
    return tosa_core.compile(b.build(y), backend, noisy_scratch=True, **options)


def exported(tokens=1, rows=ROWS):
    b = Builder()
    return b.build(*step(b, b.input("past", "int32", (1, rows, WIDTH)), tokens))


def with_pair(backend, tokens=1, **options):
    return tosa_core.compile(exported(tokens), backend, state={"past": "present"}, noisy_scratch=True, **options)


def write(model, at, value):
    at = np.array(at, np.int32).reshape(1, -1)
    return model.run({"at": at, "rows": np.full((*at.shape, WIDTH), value, np.int32)})


def column(model):
    return {row: value for row, value in enumerate(model.variables["past"][0, :, -1].tolist()) if value}


@pytest.mark.parametrize("make", [with_variable, with_pair])
@pytest.mark.parametrize("optimize", [False, True])
def test_rows_last_from_call_to_call_and_a_failed_call_changes_nothing(backend, make, optimize):
    model = make(backend, optimize=optimize)
    assert ("in_place" in model.fast_paths) == optimize
    for at, value in ((3, 7), (9, 8), (3, 5)):
        assert list(outputs := write(model, at, value)) == ["y"] and (outputs["y"] == value + 1).all()
    for at, value, rule in ((9, LARGEST, "ADD 'y'"), (4, LARGEST, "ADD 'y'"), (ROWS, 1, "index must be")):
        write(model, 0, 0)
        with pytest.raises(tosa_core.UnpredictableError, match=rule):
            write(model, at, value)
        assert column(model) == {3: 5, 9: 8}
    assert model.variables.get("calls", 6) == 6
    model.profile({"at": [[1]], "rows": np.ones((1, 1, WIDTH))})
    assert column(model) == {3: 5, 9: 8}
    model.variables["past"] = np.eye(ROWS, WIDTH, -2, int)[None]
    write(model, 1, 4)
    assert column(model) == {1: 4, 9: 1}
    model.reset()
    write(model, 2, 6)
    assert column(model) == {2: 6}


def test_the_state_follows_the_variants_of_a_dynamic_graph(backend):
    model = with_pair(backend, tokens=-1)
    for at, value in (([0, 1, 2], 1), ([3], 2), ([4], 3), ([1, 4, 5], 4), ([6], 5)):
        write(model, at, value)
    with pytest.raises(tosa_core.UnpredictableError, match="must not repeat"):
        write(model, [7, 0, 7], 9)
    assert column(model) == {0: 1, 1: 4, 2: 1, 3: 2, 4: 4, 5: 4, 6: 5}


def test_a_graph_split_between_backends_keeps_its_state_too():
    class Adder(OperatorBackend):
        name, kinds = "adder", ("ADD",)

        def compute(self, operator, left, right):
            return left + right

    model = with_pair([Adder(), "jit"])
    assert [write(model, at, at)["y"].max() for at in (1, 2)] == [2, 3] and column(model) == {1: 1, 2: 2}


@pytest.mark.parametrize("name", ["numpy", "jit"])
def test_a_call_neither_copies_nor_visits_a_large_cache(name):
    model = tosa_core.compile(exported(rows=50_000), name, state={"past": "present"})
    write(model, 0, 1)
    tracemalloc.start()
    write(model, 49_999, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000 and not any("400000" in row.name for row in model.profile([[[0]], np.ones((1, 1, WIDTH))]))


def test_the_old_value_can_still_be_read_after_a_scatter(backend):
    b = Builder()
    old = b.variable_read(cache := b.variable("past", "int32", (1, ROWS, WIDTH), 0))
    written, _ = step(b, old, 1)
    b.variable_write(cache, written)
    model = tosa_core.compile(b.build(b.reduce_max(b.sub(written, old), 1, name="change"), old), backend)
    results = [list(write(model, 3, value).values()) for value in (5, 7)]
    assert [[int(each.max()) for each in result] for result in results] == [[5, 0], [2, 5]]


def test_variables_can_swap_their_values(backend):
    b = Builder()
    first, second = b.variable("a", "int32", (2,), [1, 2]), b.variable("b", "int32", (2,), [3, 4])
    x, y = b.variable_read(first), b.variable_read(second)
    b.variable_write(first, y)
    b.variable_write(second, b.reverse(x, 0))
    model = tosa_core.compile(b.build(x), backend)
    assert [model.run()[x.name].tolist() for _ in range(4)] == [[1, 2], [3, 4], [2, 1], [4, 3]]


def filling(branches):
    b = Builder()

    def written(i, x):
        return b.scatter(x, b.reshape(i, (1, 1)), b.tile(b.reshape(i, (1, 1, 1)), (1, 1, WIDTH)))

    def body(i, x):
        odd = b.equal(b.bitwise_and(i, 1), 1)
        return b.add(i, 1), b.cond_if(odd, [i, x], written, lambda _, x: x)[0] if branches else written(i, x)

    return b.build(b.while_loop([0, b.input("x", "int32", (1, ROWS, WIDTH))], lambda i, _: b.greater(ROWS, i), body)[1])


@pytest.mark.parametrize("branches", [False, True])
def test_a_loop_writes_only_its_row_on_each_trip(backend, branches):
    graph, x = filling(branches), np.full((1, ROWS, WIDTH), -1, np.int32)
    (result,) = tosa_core.run(graph, x, backend).values()
    assert result[0, :, 0].tolist() == [row if row % 2 or not branches else -1 for row in range(ROWS)]
    assert (x == -1).all()
    program = lower(graph, Compilation(Options()), Target(None, 4))
    (loop,) = (each for each in program.steps if isinstance(each, Loop))
    assert max(getattr(each, "work", 0) for each in all_steps([loop])) == WIDTH


def test_an_interrupt_leaves_the_rows_as_they_were(monkeypatch):
    model = with_variable("numpy")
    write(model, 3, 7)

    def interrupted(memory):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tosa_core.contract.host_memory.HostMemory.read_outputs", interrupted)
        write(model, 3, 8)
    assert (column(model), model.variables["calls"]) == ({3: 7}, 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_a_state_of_its_own():
    model, context = with_variable("jit"), multiprocessing.get_context("fork")
    write(model, 3, 7)
    results = context.Queue()
    child = context.Process(target=lambda: results.put(write(model, 4, 8) and column(model)))
    child.start()
    assert (results.get(timeout=60), column(model)) == ({3: 7, 4: 8}, {3: 7})
    child.join()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"pasta": "present"}, "names the input 'pasta', but the graph's are"),
        ({"past": "past"}, "names the output 'past'"),
        ({"past": "y"}, "another type or shape"),
        (["past"], "state must map"),
    ],
)
def test_a_pair_that_cannot_be_a_variable_is_refused(state, message):
    with pytest.raises(tosa_core.InputError, match=message):
        tosa_core.compile(exported(), "numpy", state=state)


@pytest.mark.parametrize("name", ["numpy", "jit"])
@pytest.mark.parametrize("dtype", ["int8", "fp32"])
def test_the_variants_of_a_dynamic_graph_share_their_packed_weights(name, dtype):
    b, weights = Builder(), np.random.default_rng(0).integers(-9, 9, (1, 1024, 1024))
    graph = b.build(b.matmul(b.input("x", dtype, (1, -1, 1024)), weights, name="y"))
    for _ in range(2):  # the second time, jit's plans come from the disk cache
        model = tosa_core.compile(graph, name, threads=1)
        model.run(np.ones((1, 4, 1024), np.int8))
        model.run(np.ones((1, 1, 1024), np.int8))
        tracemalloc.start()
        for rows in (2, 5, 7, 12):
            assert (model.run(np.ones((1, rows, 1024), np.int8))["y"] == weights.sum(1)).all()
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert kept < weights.size


def test_jit_scatters_into_its_own_copy_of_a_small_input_and_leaves_the_callers_alone():
    model, past = tosa_core.compile(exported(), "jit", noisy_scratch=True), np.zeros((1, ROWS, WIDTH), np.int32)
    samples = [{"past": past, "at": np.int32([[row]]), "rows": np.ones((1, 1, WIDTH), np.int32)} for row in range(4)]
    results = [*map(model.run, samples), *model.map(samples)]
    assert [np.flatnonzero(each["present"][0, :, 0]).tolist() for each in results] == [[0], [1], [2], [3]] * 2
    assert model.fast_paths["in_place"] == 1 and not past.any()


@pytest.mark.parametrize("fast_paths", [{}, {"borrowed_arrays": True}])
def test_inputs_share_memory_with_nothing_that_is_still_needed(backend, fast_paths):
    b = Builder()
    first, second, third, fourth = (b.input(name, "int32", (1, 3, 1)) for name in "abcd")
    (chosen,) = b.cond_if(b.input("which", "bool", (1,)), [first, second], lambda x, _: x, lambda _, y: y)
    old = b.variable_read(variable := b.variable("v", "int32", (1, 3, 1), 0))
    at, row = b.constant([[1]], "int32"), b.constant([[[9]]], "int32")
    b.variable_write(variable, b.scatter(fourth, at, row))
    graph = b.build(chosen, b.scatter(third, at, row), b.negate(third), b.negate(old))
    model = tosa_core.compile(graph, backend, fast_paths=fast_paths)
    for call, which in enumerate((True, False, True)):
        inputs = [np.full((1, 3, 1), 10 * call + at, np.int32) for at in range(4)]
        got = [each.ravel().tolist() for each in model.run([*inputs, np.array([which])]).values()]
        kept, before = 10 * call + 2, [7 - 10 * call, -9, 7 - 10 * call] if call else [0] * 3
        assert got == [[10 * call + (not which)] * 3, [kept, 9, kept], [-kept] * 3, before]
        assert all((each == 10 * call + at).all() for at, each in enumerate(inputs))


def test_a_failed_call_leaves_a_variable_that_it_would_have_replaced_by_an_input(backend):
    b = Builder()
    written, y = step(b, b.input("given", "int32", (1, ROWS, WIDTH)), 1)
    b.variable_write(b.variable("past", "int32", (1, ROWS, WIDTH), 0), written)
    model, given = tosa_core.compile(b.build(y), backend), np.zeros((1, ROWS, WIDTH), np.int32)
    model.run([given, [[3]], np.full((1, 1, WIDTH), 5)])
    with pytest.raises(tosa_core.UnpredictableError):
        model.run([given + 1, [[4]], np.full((1, 1, WIDTH), LARGEST)])
    assert column(model) == {3: 5}
