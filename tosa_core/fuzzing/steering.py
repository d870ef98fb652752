"""Leads a draft to a goal that chance alone would seldom reach."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

from tosa_core.errors import InputError, ValidationError
from tosa_core.fuzzing import layers
from tosa_core.fuzzing.aim import Aim, is_integer
from tosa_core.fuzzing.draft import BLOCK, Draft, Refused, Unsuitable
from tosa_core.fuzzing.goals import Goal, all_goals, goals_of
from tosa_core.fuzzing.sizes import SMALL
from tosa_core.fuzzing.steps import STEP_FOR, small_input
from tosa_core.graph import Tensor
from tosa_core.graph.dtypes import DType
from tosa_core.ops.type_support import ABSENT, SCALED_PREFIX, type_label

_ATTEMPTS = 100
_REFUSALS = 6  # after which a goal counts as outside the aim, since chance may have made an operand that it refuses
_RANKS = {"CONV3D": 5, "MATMUL_T": 3, "GATHER": 3, "SCATTER": 3, "ROW_GATHER": 3}


@functools.lru_cache(8)
def goals_within(aim: Aim, floats: bool = True) -> tuple[Goal, ...]:
    """All that the aim allows. Each kind of operator comes once before any comes again."""
    goals = [goal for goal in all_goals() if aim.may_have(goal) and (floats or is_integer(*goal.types))]
    typed = [goal for goal in goals if not goal.attribute and _is_reachable(goal, aim, floats, ())]
    kinds = {goal.kind for goal in typed}
    others = [
        goal for goal in goals if goal.attribute and goal.kind in kinds and _is_reachable(goal, aim, floats, typed)
    ]
    counts: collections.Counter[tuple[str, bool]] = collections.Counter()

    def turn(goal: Goal) -> int:
        counts[goal.kind, bool(goal.attribute)] += 1
        return 2 * counts[goal.kind, bool(goal.attribute)] + bool(goal.attribute)

    if missing := [kind for kind in aim.operators if kind not in kinds]:
        raise InputError(f"{', '.join(missing)} is outside the profiles, extensions, types or backends aimed at")
    labels = {label.removeprefix(SCALED_PREFIX) for goal in typed for label in goal.types}
    if missing := [label for label in aim.types if label not in labels]:
        raise InputError(f"no operator on {', '.join(missing)} is inside the rest of what is aimed at")
    if not typed:
        raise InputError("no operator is inside the profiles, extensions, types and backends aimed at")
    return tuple(sorted((*typed, *others), key=turn))


def _is_reachable(goal: Goal, aim: Aim, floats: bool, typed: Sequence[Goal]) -> bool:
    return aim.is_open or reach(Draft(0, floats, SMALL, aim), goal, typed) is not None


def reach(draft: Draft, goal: Goal, goals: Sequence[Goal]) -> Tensor | None:
    """Adds a step that meets the goal. One for an attribute takes its types from one of `goals`."""
    typed = [each.types for each in goals if each.kind == goal.kind and not each.attribute]
    operators, refusals = draft.b.operators, 0
    for _ in range(_ATTEMPTS):
        draft.goal = goal._replace(types=draft.pick(*typed)) if goal.attribute else goal
        start, held, result = len(operators), len(draft.pool), None
        try:
            result = STEP_FOR[goal.kind](draft, goal.kind, _operand(draft, draft.goal))
            result = draft.b.cast(result, "fp32") if result.block_size else result
        except Refused as refused:
            # What follows the operator may be refused, and then the graph does without it.
            met = (each for each in operators[start:] if goal in goals_of(each) and len(each.outputs) == 1)
            result = next((each.outputs[0] for each in met if not each.outputs[0].block_size), None)
            refusals += not goal.attribute or goal in goals_of(refused.operator)
        except (Unsuitable, ValidationError):
            result = None
        draft.goal = None
        if result and draft.size_class.holds(result) and any(goal in goals_of(each) for each in operators[start:]):
            return result
        del operators[start:], draft.pool[held:]
        if refusals == _REFUSALS:
            break
    return None


def _operand(draft: Draft, goal: Goal) -> Tensor:
    """By preference an earlier result, so that the step may be fused with others."""
    if not goal.types:
        return draft.pool[-1] if draft.pool else small_input(draft, draft.pick("int8", "fp32", *draft.aim.types))
    element, has_scales = goal.types[0], goal.kind.endswith("BLOCK_SCALED")
    if has_scales or any(each.startswith(SCALED_PREFIX) for each in goal.types):
        rank = _RANKS.get(goal.kind.removesuffix("_BLOCK_SCALED"), 4)
        is_split = has_scales and ABSENT not in goal.types and goal.kind != "CAST_TO_BLOCK_SCALED"
        shape = (*(draft.between(1, 4) for _ in range(rank - 1)), BLOCK * draft.between(1, 2))
        return draft.fresh("fp32" if is_split else element, shape, 1)
    if earlier := draft.earlier(lambda tensor: type_label(tensor) == element):
        return earlier
    return small_input(draft, element) if draft.size_class is SMALL else layers.image(draft, DType[element.upper()])
