import numpy as np
import pytest

import tosa_core
from tosa_core.fuzzing import Aim, random_case
from tosa_core.fuzzing.draft import Draft
from tosa_core.fuzzing.goals import all_goals, goals_of
from tosa_core.fuzzing.sizes import SMALL
from tosa_core.fuzzing.steering import goals_within, reach
from tosa_core.ops import DEFINITIONS, shape_arithmetic


def test_a_seed_always_gives_the_same_case():
    (first, inputs), (second, again) = random_case(7), random_case(7)
    assert repr(first.tensors()) == repr(second.tensors())
    assert [each.tobytes() for each in inputs.values()] == [each.tobytes() for each in again.values()]


def test_graphs_are_legal_and_cover_every_operator():
    seen = set()
    for seed in range(600):
        graph, _ = random_case(seed)
        tosa_core.validate(graph)
        seen.update(operator.kind for operator in graph.all_operators())
    assert seen == set(DEFINITIONS) - {"CUSTOM", *shape_arithmetic.KINDS}


def test_every_goal_can_be_reached():
    goals = all_goals()
    assert [goal for goal in goals if reach(Draft(0, True, SMALL, Aim()), goal, goals) is None] == []


def test_graphs_aimed_at_the_base_integer_profile_are_legal_and_cover_it():
    aim, seen = Aim(["int"], []), set()
    for seed in range(400):
        graph, _ = random_case(seed, aim=aim)
        tosa_core.validate(graph, profiles=["int"], extensions=[])
        assert not graph.version.draft
        seen.update(str(goal) for operator in graph.all_operators() for goal in goals_of(operator))
    assert seen >= set(map(str, goals_within(aim))) >= {"CONV3D kernel above 5", "RESIZE int8/int32/BILINEAR"}
    assert len({goal.split()[0] for goal in seen}) == 52


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize(("kind", "label"), [("TABLE", "int16"), ("CONV2D", "int4"), ("RFFT2D", "fp32")])
def test_each_graph_has_the_operator_and_the_type_aimed_at(kind, label, size):
    for seed in range(6):
        graph, _ = random_case(seed, size=size, aim=Aim(operators=[kind], types=[label]))
        assert any(each.kind == kind and label in next(goals_of(each)).types for each in graph.operators)
        assert label == "fp32" or not any(tensor.dtype.is_float for tensor in graph.tensors())


@pytest.mark.parametrize(
    ("aim", "message"),
    [
        ({"operators": ["CONV"]}, "no operator 'CONV'"),
        ({"types": ["int7"]}, "no type 'int7'"),
        ({"profiles": ["int"], "operators": ["EXP"]}, "EXP is outside"),
        ({"profiles": ["int"], "types": ["int8", "fp32"]}, "no operator on fp32"),
        ({"profiles": ["main"]}, "'main' is not one of"),
        ({"version": "2"}, "version must be"),
    ],
)
def test_an_impossible_aim_is_refused(aim, message):
    with pytest.raises(tosa_core.InputError, match=message):
        random_case(0, aim=Aim(**aim))


@pytest.mark.parametrize("seed", range(8))
def test_integer_graphs_fail_no_require_and_give_the_baselines_bits(backend, seed):
    graph, inputs = random_case(seed, floats=False)
    expected = tosa_core.run(graph, inputs, backend="numpy", optimize=False)
    np.testing.assert_equal(tosa_core.run(graph, inputs, backend=backend), expected)
