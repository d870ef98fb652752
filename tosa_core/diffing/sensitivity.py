"""Applies the rule of thumb to a dump. A device cannot be run again, so we measure how much rounding matters here."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_core.diffing.bounds import is_exact
from tosa_core.diffing.case import Case, Values, needed_for, values_of
from tosa_core.diffing.dot_products import is_dot_product, nan_is_optional
from tosa_core.diffing.float64 import as_numbers, in_float64, is_real, run_as_written, widened
from tosa_core.diffing.precision import format_of
from tosa_core.diffing.rule_of_thumb import compared
from tosa_core.diffing.runner import Runner
from tosa_core.diffing.stages import Stages, small_groups
from tosa_core.diffing.verdicts import Comparison, distance, largest
from tosa_core.errors import TosaError
from tosa_core.graph import Operator, Tensor
from tosa_core.graph.dtypes import Array, DType
from tosa_core.ops import traits_of
from tosa_core.ops.traits import Dependence

# The operand of a discontinuous operator is moved by this many times the largest rounding error that we measure in it.
NUDGE_FACTOR = 4


class Sensitivity:
    """Recomputes the `wanted` tensors of a dump from the last tensors before them that the dump has."""

    def __init__(self, case: Case, seen: Values, wanted: Sequence[Tensor], baseline: Runner) -> None:
        self._seen, self._baseline = seen, baseline
        copies = {tensor: replace(tensor) for tensor in seen if tensor.data is None}
        operators = [
            replace(operator, inputs=[copies.get(tensor, tensor) for tensor in operator.inputs])
            for operator in needed_for(wanted, case.graph.operators, seen)
        ]
        read = {tensor for operator in operators for tensor in operator.inputs}
        given = {copy: seen[tensor] for tensor, copy in copies.items() if copy in read}
        self._case = case.cut(operators, wanted, case.given | given)
        self._jumping = [operator for operator in self._case.graph.operators if _jumps(operator)]
        self._trusted, sources = self._trusted_run()
        # These follow from a NaN that a device need not make, such as that of an infinite weight times padding.
        self.undetermined = _downstream(self._case.graph.operators, sources.__contains__)

    def compare(self, tensor: Tensor) -> Comparison:
        actual, trusted = self._seen[tensor], self._trusted[tensor]
        close = compared(actual, trusted, [], tensor.dtype)
        if close.fine.all():
            return close
        return compared(actual, trusted, [rival[tensor] for rival in self._rivals], tensor.dtype)

    def _trusted_run(self) -> tuple[Values, set[Operator]]:
        """Those of its tensors that are used later, and the operators that make a NaN that they need not."""
        graph, trusted, sources = self._case.graph, self._case.given, set[Operator]()
        kept = {*graph.outputs, *(tensor for each in self._jumping for tensor in (*each.inputs, *each.outputs))}
        stages = Stages(graph, small_groups(graph.operators), graph.outputs)
        for stage, results in stages.walk(trusted, lambda stage: self._baseline.apart().trace(stage, check=False)):
            sources.update(each for each in stage.graph.operators if _makes_optional_nan(each, stage.given | results))
            trusted |= {tensor: array for tensor, array in results.items() if tensor in kept}
        return trusted, sources

    @functools.cached_property
    def _rivals(self) -> list[Values]:
        """Other right runs: one without rounding, and two in which every close call goes one way and then the other."""
        rivals: list[Values] = []
        inexact = _downstream(self._case.graph.operators, lambda operator: not is_exact(operator))
        rounded = {tensor for tensor in inexact if is_real(tensor.dtype)}
        operands = [tensor for operator in self._jumping for tensor in operator.inputs if tensor in rounded]
        with contextlib.suppress(TosaError):  # a CUSTOM function may refuse float64, and a loop may not end in it
            rivals.append(unrounded := self._in_float64(self._case.exposing(operands), {}))
            nudges = {operator: self._nudge(operator, rounded, unrounded) for operator in self._jumping}
            for sign in (1, -1) if any(nudge.any() for nudge in nudges.values()) else ():
                rivals.append(self._in_float64(self._case, {each: sign * nudge for each, nudge in nudges.items()}))
        return rivals

    def _nudge(self, operator: Operator, rounded: set[Tensor], unrounded: Values) -> Array:
        """What to add to the first operand."""
        first = operator.inputs[0]
        if not is_real(first.dtype):
            return np.ones(first.shape, first.dtype.numpy)
        if (
            traits_of(operator).dependence is Dependence.WAVE
        ):  # its bound grows with the angle, whose reduction loses digits
            angles = as_numbers(values_of([first], self._trusted)[0], first.dtype)
            return np.asarray(np.nan_to_num(angles) * format_of(DType.FP32).epsilon)
        size = 0.0
        for tensor in rounded.intersection(operator.inputs):
            values = as_numbers(self._trusted[tensor], tensor.dtype)
            error = largest(distance(values, as_numbers(unrounded[tensor], tensor.dtype)))
            size += NUDGE_FACTOR * max(error, largest(values) * format_of(tensor.dtype).epsilon)
        if "axis" not in operator.attributes:
            return np.full(first.shape, size)
        # A position changes only if the element that was chosen moves against the others.
        nudge, axis = np.zeros(first.shape), operator.attributes["axis"]
        np.put_along_axis(nudge, np.expand_dims(self._trusted[operator.outputs[0]], axis), 2 * size, axis)
        return nudge

    def _in_float64(self, case: Case, nudges: Mapping[Operator, Array]) -> Values:
        operators = []
        for operator in case.graph.operators:
            if operator in nudges:
                first, *others = operator.inputs
                moved, amount = replace(first, data=None), replace(first, data=np.asarray(nudges[operator]))
                operators.append(Operator("ADD", [first, amount], [moved]))
                operator = replace(operator, inputs=[moved, *others])
            operators.append(operator)
        inputs = [widened(array, tensor.dtype) for tensor, array in case.given.items()]
        graph, options = in_float64(replace(case.graph, operators=operators)), self._baseline.options
        results = run_as_written(graph, inputs, replace(options, check=False), self._baseline.custom)
        return dict(zip(case.graph.outputs, results, strict=True))


def _makes_optional_nan(operator: Operator, values: Values) -> bool:
    if not is_dot_product(operator) or not np.isnan(values[operator.outputs[0]]).any():
        return False
    return nan_is_optional(operator, values_of(operator.inputs, values))


def _downstream(operators: Sequence[Operator], is_source: Callable[[Operator], bool]) -> set[Tensor]:
    """The results of some operators, and all that is computed from them."""
    tensors: set[Tensor] = set()
    for operator in operators:
        if not tensors.isdisjoint(operator.inputs) or is_source(operator):
            tensors.update(operator.outputs)
    return tensors


def _jumps(operator: Operator) -> bool:
    """Whether an error of rounding, in the operator or before it, can change its result by a whole step."""
    if operator.subgraphs or operator.kind == "CUSTOM":
        return False
    if is_real(operator.outputs[0].dtype):
        return traits_of(operator).dependence in (Dependence.STEPS, Dependence.WAVE)
    return is_real(operator.inputs[0].dtype) or not is_exact(operator)
