import numpy as np
import pytest

import tosa_core
from tosa_cupy_backend.devices.emulated import EmulatedPlan


def collatz():
    """The steps that a number takes to reach 1: a loop around a branch."""
    b = tosa_core.Builder()

    def step(x, count):
        is_odd = b.equal(b.bitwise_and(x, 1), 1)
        (x,) = b.cond_if(is_odd, [x], lambda x: b.add(b.mul(x, 3), 1), lambda x: b.intdiv(x, 2))
        return x, b.add(count, 1)

    return b.build(b.while_loop([b.input("x", "int32"), 0], lambda x, _: b.greater(x, 1), step)[1])


def result(model, *inputs):
    (found,) = model.run(
        [np.asarray(each, t.dtype.numpy) for each, t in zip(inputs, model.inputs, strict=True)]
    ).values()
    return found.item()


@pytest.fixture
def waits(monkeypatch):
    read, calls = EmulatedPlan.read, []
    monkeypatch.setattr(EmulatedPlan, "read", lambda *args: calls.append(1) or read(*args))
    return calls


def test_a_loop_is_right_whatever_its_last_run_took(cuda):
    model = tosa_core.compile(collatz(), cuda)
    assert [result(model, x) for x in (27, 1, 6, 27, 2, 7)] == [111, 0, 8, 111, 1, 16]
    assert model.fast_paths["guarded_launches"] == 2


def test_the_host_waits_once_for_a_loop_that_repeats_its_last_run(emulator, waits):
    model = tosa_core.compile(collatz(), emulator)
    assert result(model, 7) == 16 and len(waits) == 5  # after 2, 4, 8 and 16 trips, and for the outputs
    waits.clear()
    assert result(model, 7) == 16 and len(waits) == 2


def test_nested_branches_need_no_wait(emulator, waits):
    b = tosa_core.Builder()

    def inner(x):
        return b.cond_if(b.greater(x, 10), [x], lambda x: b.intdiv(1000, x), lambda x: b.intdiv(-1000, x))

    x = b.input("x", "int32")
    model = tosa_core.compile(b.build(*b.cond_if(b.greater(x, 0), [x], inner, b.bitwise_not)), emulator)
    assert [result(model, x) for x in (20, 0, 5, -8)] == [50, -1, -200, 7] and len(waits) == 4


def test_the_limit_on_trips_is_exact(cuda):
    model = tosa_core.compile(collatz(), cuda, max_loop_trips=16)
    assert result(model, 7) == 16
    with pytest.raises(tosa_core.TosaError, match="max_loop_trips"):
        result(model, 14)
    assert result(model, 6) == 8


def test_a_failed_check_ends_a_loop_and_the_model_can_run_again(cuda):
    b = tosa_core.Builder()
    doubled = b.while_loop([b.input("x", "int32")], lambda x: b.greater(x, 0), lambda x: b.add(x, x))
    model = tosa_core.compile(b.build(*doubled), cuda)
    with pytest.raises(tosa_core.UnpredictableError, match="ADD"):
        result(model, 1)
    assert result(model, -5) == -5


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_failure_in_a_trip_is_reported_rather_than_one_that_it_causes_in_the_next_test(cuda, is_guarded):
    b = tosa_core.Builder()
    start = b.input("x", "int32")
    doubled = b.while_loop([start], lambda x: b.greater(b.sub(x, 1), 0), lambda x: b.add(x, x))
    model = tosa_core.compile(b.build(*doubled), cuda, fast_paths={"guarded_launches": is_guarded})
    with pytest.raises(tosa_core.UnpredictableError, match="ADD"):
        result(model, 2)
    with pytest.raises(tosa_core.UnpredictableError, match="SUB"):
        result(model, -(1 << 31))


def test_a_loop_that_fails_with_trips_queued_leaves_its_variable_as_it_was(cuda):
    b = tosa_core.Builder()
    total = b.variable("total", "int32", (), 1)

    def trip(left):
        b.variable_write(total, b.add(b.variable_read(total), b.variable_read(total)))
        return b.sub(left, 1)

    graph = b.build(*b.while_loop([b.input("trips", "int32")], lambda left: b.greater(left, 0), trip))
    model = tosa_core.compile(graph, cuda, max_loop_trips=20)
    for succeeding, failing, cause, expected in ((5, 21, "max_loop_trips", 1 << 5), (20, 19, "ADD", 1 << 25)):
        assert result(model, succeeding) == 0 and "guarded_launches" in model.fast_paths
        with pytest.raises(tosa_core.TosaError, match=cause):
            result(model, failing)
        assert model.variables["total"] == expected


def test_a_profile_counts_only_the_launches_that_did_something(cuda):
    guarded, waiting = (tosa_core.compile(collatz(), cuda, fast_paths={"guarded_launches": on}) for on in (True, False))
    found, expected = ([(row.name, row.calls) for row in each.profile([np.int32(6)])] for each in (guarded, waiting))
    assert found == expected
