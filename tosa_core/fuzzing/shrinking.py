"""Smaller or simpler cases than a given one, boldest first. They need not be legal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case, Values, results_of, values_of
from tosa_core.diffing.float64 import run_as_written
from tosa_core.errors import TosaError
from tosa_core.fuzzing.goals import enumerated
from tosa_core.graph import DYNAMIC, Operator, Tensor
from tosa_core.graph.dtypes import Array, DType
from tosa_core.ops import DEFINITIONS
from tosa_core.passes.block_scaled import is_outside_tosa

_ZEROED_PARTS = 8


def fewer_operators(case: Case) -> Iterator[Case]:
    operators, outputs, values = case.graph.operators, case.graph.outputs, _values(case)
    used = {*outputs, *(tensor for operator in operators for tensor in operator.inputs)}
    size = len(operators) // 2
    while size:
        for start in reversed(range(0, len(operators), size)):
            kept = operators[:start] + operators[start + size :]
            hidden = {tensor for operator in kept for tensor in operator.inputs} - set(outputs)
            shown = [tensor for tensor in results_of(kept) if tensor not in hidden]
            yield case.cut(kept, shown, values)
            if not used.issuperset(shown):  # the fault may need a result that nothing uses
                yield case.cut(kept, [tensor for tensor in shown if tensor in used], values)
        size //= 2
    for operator in operators:
        for body in operator.subgraphs:
            inner = Case(body, values_of(operator.inputs[operator.kind == "COND_IF" :], values))
            computed = set(results_of(body.operators))
            yield inner.cut(body.operators, [each for each in body.outputs if each in computed], inner.given)
    made = set(results_of(operators))
    for output in outputs:
        if others := [each for each in outputs if each is not output and each in made]:
            yield case.cut(operators, others, values)
    for operator in operators:
        if len(operator.outputs) == 1 and operator.outputs[0] not in outputs:
            alike = (each for each in operator.inputs if each.type_name == operator.outputs[0].type_name)
            for operand in alike:
                rest = [each for each in operators if each is not operator]
                yield case.cut([_renamed(each, {operator.outputs[0]: operand}) for each in rest], outputs, values)


def legal_part(case: Case) -> Case:
    """Without the operators that are not TOSA. No file can hold them, and no plugin has run them."""
    operators = case.graph.operators
    outside = set(filter(is_outside_tosa, operators))
    if not outside:
        return case
    kept = [each for each in operators if each not in outside]
    shown = {*case.graph.outputs, *(tensor for operator in outside for tensor in operator.inputs)}
    return case.cut(kept, [tensor for tensor in results_of(kept) if tensor in shown], _values(case))


def plainer(case: Case) -> Iterator[Case]:
    """With an attribute at its default, or with finite values, so that what is left tells what the fault needs."""
    operators = case.graph.operators
    for operator in operators:
        for name in unusual_attributes(operator):
            attributes = operator.attributes | {name: DEFINITIONS[operator.kind].attributes[name].default}
            changed = [replace(each, attributes=attributes) if each is operator else each for each in operators]
            yield Case(replace(case.graph, operators=changed), case.inputs)
    if special := special_values(case):
        finite = {tensor: np.where(np.isfinite(array), array, np.ones_like(array)) for tensor, array in special.items()}
        yield _with_arrays(case, finite)


def unusual_attributes(operator: Operator) -> list[str]:
    """The flags and enumerations that are not at their defaults, but for those that follow from the operands."""
    definition = DEFINITIONS[operator.kind]
    free = (name for name in enumerated(definition) if name != "per_channel")
    return [name for name in free if operator.attributes[name] != definition.attributes[name].default]


def special_values(case: Case) -> dict[Tensor, Array]:
    """The inputs and constants that hold a NaN or an infinity."""
    leaves = _leaves(case).items()
    return {tensor: array for tensor, array in leaves if tensor.dtype.is_float and not np.isfinite(array).all()}


def smaller_shapes(case: Case) -> Iterator[Case]:
    """Crops inputs and constants. Sides of equal length may have to shrink together, so several groupings are tried."""
    leaves = _leaves(case)
    sides = [(tensor, axis) for tensor in leaves for axis, side in enumerate(tensor.shape) if side > 1]
    groups: dict[tuple[tuple[Tensor, int], ...], None] = {}
    for tensor, axis in sorted(sides, key=lambda side: -side[0].shape[side[1]]):
        equal = [(other, place) for other, place in sides if other.shape[place] == tensor.shape[axis]]
        aligned = [(other, place) for other, place in equal if place - len(other.shape) == axis - len(tensor.shape)]
        weights = [(other, place) for other, place in equal if other.data is not None and place == 0]
        groups |= dict.fromkeys(tuple(group) for group in (aligned, equal, weights, [(tensor, axis)]) if group)
    for bold in (True, False):
        for group in groups:
            length = group[0][0].shape[group[0][1]]
            half = length // 2
            counts = [half, half + 1] if bold else [length - step for step in (1, 2, 3) if length - step > half + 1]
            for count in (each for each in counts if each < length):
                for start in (0, length - count):
                    cropped: dict[Tensor, Array] = {}
                    for tensor, axis in group:
                        cropped[tensor] = cropped.get(tensor, leaves[tensor]).take(range(start, start + count), axis)
                    yield _with_arrays(case, cropped)


def more_zeros(case: Case) -> Iterator[Case]:
    for tensor, array in _leaves(case).items():
        parts = 1
        while parts <= min(_ZEROED_PARTS, array.size) and tensor.dtype is not DType.FP8UE8M0:
            for part in np.array_split(np.arange(array.size), parts):
                if array.flat[part].any():
                    simpler = array.copy()
                    simpler.flat[part] = 0
                    yield _with_arrays(case, {tensor: simpler})
            parts *= 2


def _values(case: Case) -> Values:
    traced = case.exposing(results_of(case.graph.operators)).graph
    try:
        arrays = run_as_written(traced, case.inputs, Options(check=False))
    except TosaError:  # the baseline itself is what fails
        arrays = [np.ones(tensor.shape, tensor.dtype.numpy) for tensor in traced.outputs]
    return case.given | dict(zip(traced.outputs, arrays, strict=True))


def _leaves(case: Case) -> dict[Tensor, Array]:
    constants = {tensor: tensor.data for tensor in case.graph.tensors() if tensor.data is not None}
    return {tensor: array for tensor, array in (case.given | constants).items() if tensor.dtype is not DType.SHAPE}


def _renamed(operator: Operator, new: Mapping[Tensor, Tensor]) -> Operator:
    inputs, outputs = ([new.get(each, each) for each in side] for side in (operator.inputs, operator.outputs))
    return replace(operator, inputs=inputs, outputs=outputs)


def _with_arrays(case: Case, arrays: Mapping[Tensor, Array]) -> Case:
    """With new values for some inputs and constants. The shapes of results are left to be inferred."""
    graph = case.graph
    new = {each: replace(each, shape=(DYNAMIC,) * len(each.shape)) for each in results_of(graph.operators)}
    for tensor, array in arrays.items():
        new[tensor] = replace(tensor, shape=array.shape, data=None if tensor.data is None else array)
    inputs, outputs = ([new.get(each, each) for each in side] for side in (graph.inputs, graph.outputs))
    operators = [_renamed(operator, new) for operator in graph.operators]
    given = [arrays.get(tensor, array) for tensor, array in case.given.items()]
    return Case(replace(graph, inputs=inputs, outputs=outputs, operators=operators), given)
