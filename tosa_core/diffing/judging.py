"""Walks a graph and judges each tensor that was seen, on the inputs that its operator really had."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tosa_core.diffing import ranges
from tosa_core.diffing.bounds import Allowed, allowed, is_exact
from tosa_core.diffing.case import Case, Values, needed_for, same_bits, values_of
from tosa_core.diffing.float64 import as_numbers, is_real, narrowed, run_as_written
from tosa_core.diffing.pieces import in_pieces
from tosa_core.diffing.precision import flushed
from tosa_core.diffing.ranges import Range
from tosa_core.diffing.runner import Runner
from tosa_core.diffing.sensitivity import Sensitivity
from tosa_core.diffing.verdicts import Comparison, Details, Verdict, distance, identical, largest, verdict_on
from tosa_core.errors import LimitError, UnpredictableError
from tosa_core.graph import Graph, Operator, Tensor
from tosa_core.graph.dtypes import Array
from tosa_core.graph.recursion import Recursive, trampoline

# The specification tests a dot product's mean square error on no fewer results than this.
MEAN_SQUARE_RESULTS = 1000
# A dump has nothing from inside a loop, so bounds are carried through it. After more trips they are useless.
CARRIED_TRIPS = 16
# Carried limits that are further apart than this share of a tensor's largest value tell too little.
WIDEST_LIMITS = 1 / 32


class Judge:
    """A verdict has a drift where `baseline` has its tensor. With `fused`, a seen float may have been read unrounded.

    With `dumped`, the tensors that were not seen never can be, so the rule of thumb applies where no bound reaches.
    An integer may be `tolerance` away from its value.
    """

    def __init__(
        self,
        case: Case,
        baseline: Values,
        runner: Runner,
        fused: bool = False,
        dumped: bool = False,
        tolerance: int = 0,
    ) -> None:
        self._case, self._baseline, self._runner, self._fused, self._dumped = case, baseline, runner, fused, dumped
        self._trips = CARRIED_TRIPS if dumped else 0
        self._unbounded: dict[Tensor, Operator] = {}
        self._verdict_on = functools.partial(verdict_on, detailed=Details(), tolerance=tolerance)
        self.unpredictable: UnpredictableError | None = None  # a REQUIRE that fails on the values seen

    def verdicts(self, seen: Values) -> list[Verdict]:
        graph, verdicts = self._case.graph, []
        given = self._case.given | {each: each.data for each in seen if each.data is not None}
        known = {tensor: Range(seen.get(tensor, array), seen=True) for tensor, array in given.items()}
        operators = needed_for(seen, graph.operators)
        last_reader = {tensor: operator for operator in operators for tensor in operator.inputs}
        kept = {tensor: each.value for tensor, each in known.items()}
        with np.errstate(all="ignore"):
            for tensor in (each for each in given if each in seen):
                source = Operator("INPUT" if tensor.data is None else "CONST", [], [tensor])
                same = Comparison.of(seen[tensor], given[tensor], None, tensor.dtype)
                verdicts.append(verdict_on(tensor, source, [], same, "exact"))
            for operator in operators:
                verdicts += trampoline(self._step(operator, known, seen))
                if not self._unbounded.keys().isdisjoint(operator.outputs):
                    kept |= {each: known[each].value for each in operator.inputs if each in known and each not in seen}
                for tensor in (*operator.inputs, *operator.outputs):
                    if last_reader.get(tensor, operator) is operator:
                        known.pop(tensor, None)
            values = collections.ChainMap(kept, cast("dict[Tensor, Array]", seen))
            if self._dumped and self._unbounded:
                verdicts = self._by_rule_of_thumb(verdicts, seen, values)
        makers = {tensor.name: operator for operator in operators for tensor in operator.outputs}
        for verdict in (each for each in verdicts if each.worst and each.tensor in makers):
            suspects = needed_for(makers[verdict.tensor].outputs, operators, seen)
            verdict.case = self._case.cut(suspects, suspects[-1].outputs, values)
            verdict.suspects = list(map(repr, suspects)) if len(suspects) > 1 else []
        return verdicts

    def _by_rule_of_thumb(self, verdicts: list[Verdict], seen: Values, values: Values) -> list[Verdict]:
        """It can show that a tensor is wrong, but not that the specification allows it."""
        sensitivity = Sensitivity(self._case, seen, list(self._unbounded), self._runner)
        by_name = {verdict.tensor: verdict for verdict in verdicts}
        for tensor, operator in self._unbounded.items():
            if tensor in sensitivity.undetermined:
                continue
            comparison, verdict = sensitivity.compare(tensor), by_name[tensor.name]
            if comparison.fine.all():
                verdict.rule += ", but the rule of thumb finds no fault"
                continue
            rule = "the rule of thumb, since no bound reaches this far; dump more tensors to narrow it down"
            found = self._verdict_on(tensor, operator, values_of(operator.inputs, values), comparison, rule)
            if found.wrong:
                by_name[tensor.name] = replace(found, drift=verdict.drift)
        return list(by_name.values())

    def _step(self, operator: Operator, known: dict[Tensor, Range], seen: Values) -> Recursive[list[Verdict]]:
        operands = _ranges(operator.inputs, known)
        is_hidden = seen.keys().isdisjoint(operator.outputs) and not operator.subgraphs and operator.kind != "CUSTOM"
        if is_hidden and (whole := in_pieces(operator, operands, self._carried)):
            known[operator.outputs[0]] = whole
            return []
        values = [operand.value for operand in operands]
        certain = ranges.are_certain(operator, operands)
        judged = certain and any(tensor in seen for tensor in operator.outputs)
        strict = self._allowed(operator, values, seen) if judged else None
        all_judged = strict and all(tensor in seen for tensor in operator.outputs)
        results = [] if all_judged else (yield from self._results(operator, operands))
        verdicts = []
        for place, tensor in enumerate(operator.outputs):
            if tensor not in seen:
                known[tensor] = ranges.of_unseen(operator, tensor, results[place])
                continue
            if strict:
                verdict = self._strictly(operator, place, values, strict[place], seen)
            else:
                verdict = self._loosely(operator, tensor, values, results[place], seen[tensor])
            if verdict.status == "unjudged":
                missing = "the tensors inside it" if operator.subgraphs else "its inputs"
                undefined = certain and not operator.subgraphs
                why = "as a REQUIRE fails on its inputs" if undefined else f"without {missing}"
                verdict.rule = f"cannot be judged {why}"
                if not undefined and _are_wide(results[place], tensor):
                    self._unbounded[tensor] = operator
            if tensor in self._baseline:
                verdict.drift = drift(seen[tensor], self._baseline[tensor], tensor)
            verdicts.append(verdict)
            known[tensor] = Range(seen[tensor], seen=True)
            if self._fused and is_real(tensor.dtype) and not (certain and is_exact(operator)):
                known[tensor] = ranges.unrounded(seen[tensor], tensor.dtype)
        return verdicts

    def _carried(self, operator: Operator, operands: Sequence[Range]) -> Range:
        return ranges.of_unseen(operator, operator.outputs[0], trampoline(self._results(operator, operands))[0])

    def _allowed(self, operator: Operator, values: Sequence[Array], seen: Values) -> list[Allowed] | None:
        """None if the specification does not bound the results of this operator on these operands."""
        try:
            if is_exact(operator):
                return [Allowed(result) for result in self._exactly(operator, values)]
            if operator.subgraphs:
                return None
            last = operator.outputs[-1]
            chose_scales = operator.kind == "CAST_TO_BLOCK_SCALED" and last in seen
            scales = as_numbers(seen[last], last.dtype) if chose_scales else None
            return allowed(operator, values, self._runner.options.check, scales)
        except UnpredictableError as error:
            self.unpredictable = self.unpredictable or error
        except LimitError:
            pass
        return None

    def _exactly(self, operator: Operator, values: Sequence[Array]) -> list[Array]:
        pairs = list(zip(operator.inputs, values, strict=True))
        usual = ((self._baseline.get(tensor, tensor.data), value) for tensor, value in pairs)
        is_known = all(tensor in self._baseline for tensor in operator.outputs)
        if is_known and all(old is not None and same_bits(old, new) for old, new in usual):
            return [self._baseline[tensor] for tensor in operator.outputs]
        inputs = [
            Tensor(tensor.name, tensor.dtype, tensor.shape, np.asarray(value, order="C")) for tensor, value in pairs
        ]
        alone = operator.derived(operator.kind, inputs, operator.outputs, operator.attributes)
        return run_as_written(Graph([], operator.outputs, [alone]), [], self._runner.options, self._runner.custom)

    def _results(self, operator: Operator, operands: Sequence[Range]) -> Recursive[list[Range]]:
        """Ranges for results that were not seen, or whose operands were not."""
        opaque = bool(operator.subgraphs) or operator.kind == "CUSTOM"
        operands = operands if opaque else ranges.with_flushing(operator, operands)
        values, certain = [operand.value for operand in operands], ranges.are_certain(operator, operands)
        if certain and (strict := self._allowed(operator, values, {})):
            return [ranges.from_allowed(each) for each in strict]
        if not certain and not opaque:
            return ranges.propagate(operator, operands)
        if operator.subgraphs and (carried := (yield from self._through_bodies(operator, operands))):
            return carried
        usual = (self._baseline.get(each, np.zeros(each.shape, each.dtype.numpy)) for each in operator.outputs)
        return [ranges.unlimited(value, each.dtype) for value, each in zip(usual, operator.outputs, strict=True)]

    def _through_bodies(self, operator: Operator, state: Sequence[Range]) -> Recursive[list[Range] | None]:
        def call(name: str, arguments: Sequence[Range]) -> Recursive[list[Range]]:
            body: Graph = operator.attributes[name]
            known = dict(zip(body.inputs, arguments, strict=True))
            for each in body.operators:
                yield self._step(each, known, {})
            return _ranges(body.outputs, known)

        if operator.kind == "COND_IF":
            if state[0].limits:
                return None
            return (yield from call("then_graph" if state[0].value.item() else "else_graph", state[1:]))
        while self._trips and not (going := (yield from call("cond_graph", state))[0]).limits:
            if not going.value.item():
                return list(state)
            self._trips -= 1
            state = yield from call("body_graph", state)
            if any(map(ranges.is_useless, state)):
                break
        return None

    def _strictly(
        self, operator: Operator, place: int, values: Sequence[Array], rule: Allowed, seen: Values
    ) -> Verdict:
        tensor = operator.outputs[place]
        actual = seen[tensor]
        if rule.rule == "exact" and same_bits(actual, rule.expected):
            return identical(operator, tensor)
        comparison = _compared(actual, rule, tensor)
        text = rule.rule
        if not comparison.fine.all():
            wide = [as_numbers(value, each.dtype) for value, each in zip(values, operator.inputs, strict=True)]
            zeroed = [flushed(value, each.dtype) for value, each in zip(wide, operator.inputs, strict=True)]
            if any(new is not old for new, old in zip(zeroed, wide, strict=True)):
                narrow = [narrowed(value, each.dtype) for value, each in zip(zeroed, operator.inputs, strict=True)]
                if other := self._allowed(operator, narrow, seen):
                    comparison = comparison.or_else(_compared(actual, other[place], tensor))
        elif rule.mean_square and actual.size >= MEAN_SQUARE_RESULTS:
            shares = np.nan_to_num(((comparison.actual - comparison.expected) / rule.above) ** 2, posinf=0)
            # It is a limit on a statistic, and a sum that is repeated is still only one sample.
            if shares.mean() > rule.mean_square and np.unique(comparison.expected).size >= MEAN_SQUARE_RESULTS:
                bound = rule.above * rule.mean_square**0.5
                comparison = _compared(actual, rule._replace(below=bound, above=bound), tensor)
                text = "the dot-product bound on the mean square error"
        return self._verdict_on(tensor, operator, values, comparison, text)

    def _loosely(
        self, operator: Operator, tensor: Tensor, values: Sequence[Array], result: Range, actual: Array
    ) -> Verdict:
        comparison = Comparison.of(actual, result.value, result.limits, tensor.dtype)
        rule = "the bounds carried from the last tensors seen" if result.limits else "exact"
        verdict = self._verdict_on(tensor, operator, values, comparison, rule)
        if verdict.status == "right" and result.limits and (result.limits[0] < result.limits[1]).any():
            verdict.status, verdict.ratio = "unjudged", None
        return verdict


def drift(actual: Array, usual: Array, tensor: Tensor) -> float:
    if same_bits(actual, usual):
        return 0
    return float(distance(as_numbers(actual, tensor.dtype), as_numbers(usual, tensor.dtype)).max(initial=0))


def _ranges(tensors: Sequence[Tensor], known: dict[Tensor, Range]) -> list[Range]:
    return [known[each] if each.data is None or each in known else Range(each.data, seen=True) for each in tensors]


def _are_wide(result: Range, tensor: Tensor) -> bool:
    low, high = result.ends(tensor.dtype)
    widths = np.subtract(high, low, dtype=np.float64)
    return bool((widths > WIDEST_LIMITS * largest(as_numbers(result.value, tensor.dtype))).any())


def _compared(actual: Array, rule: Allowed, tensor: Tensor) -> Comparison:
    return Comparison.of(actual, rule.expected, None if rule.rule == "exact" else rule.limits(), tensor.dtype)
