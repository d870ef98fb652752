"""The float graph with a switch on each layer, which makes that layer as inexact as its quantised version."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding
from tosa_core.accuracy_analysis.pairs import Pair
from tosa_core.diffing.case import Case, Values
from tosa_core.graph import Graph, Operator, Tensor
from tosa_core.graph.dtypes import Array, DType


class SwitchedGraph:
    """The switches are inputs, so it is compiled once for all trials.

    A layer that is on is rounded to its encoding or, if it is among `with_errors`, has an error added that is given
    with the inputs. One that is off is exact, but stays within its size in `reaches`, as no quantised layer can leave
    its range. Without that, a variance that is rounded to zero would seem thousands of times worse than it is.
    """

    def __init__(self, reference: Graph, reaches: Mapping[Pair, float], with_errors: Container[Pair]) -> None:
        taken = {tensor.name for tensor in reference.tensors()}
        self._names = (name for number in itertools.count() if (name := f"switched_{number}") not in taken)
        self._operators: list[Operator] = []
        self._switches: dict[Pair, Tensor] = {}
        self._errors: dict[Pair, Tensor] = {}
        layers_at: dict[str, list[Pair]] = {}
        for pair in reaches:
            layers_at.setdefault(pair.reference, []).append(pair)
        latest: dict[Tensor, Tensor] = {}

        def add_switches(tensors: Sequence[Tensor]) -> None:
            for tensor in tensors:
                for pair in layers_at.get(tensor.name, ()):
                    latest[tensor] = self._switched(
                        latest.get(tensor, tensor), pair, reaches[pair], pair in with_errors
                    )

        add_switches(reference.inputs)
        for operator in reference.operators:
            self._operators.append(replace(operator, inputs=[latest.get(each, each) for each in operator.inputs]))
            add_switches(operator.outputs)
        scored = [each for each in reference.outputs if each.dtype.is_float] or reference.outputs
        self.graph = replace(
            reference,
            inputs=[*reference.inputs, *self._switches.values(), *self._errors.values()],
            outputs=list(dict.fromkeys(latest.get(each, each) for each in scored)),
            operators=self._operators,
        )

    def case(self, given: Values, errors: Mapping[Pair, Array], on: Container[Pair]) -> Case:
        values = {tensor: np.full(tensor.shape, pair in on) for pair, tensor in self._switches.items()}
        values |= {tensor: errors[pair] for pair, tensor in self._errors.items()}
        return Case(self.graph, [values[each] if each in values else given[each] for each in self.graph.inputs])

    def _switched(self, tensor: Tensor, pair: Pair, reach: float, has_error: bool) -> Tensor:
        if tensor.dtype is not DType.FP32:
            wide = self._switched(self._apply("CAST", tensor, dtype=DType.FP32), pair, reach, has_error)
            return self._apply("CAST", wide, dtype=tensor.dtype)
        self._switches[pair] = switch = Tensor(next(self._names), DType.BOOL, (1,) * len(tensor.shape))
        if has_error:
            self._errors[pair] = Tensor(next(self._names), DType.FP32, tensor.shape)
            inexact = self._apply("ADD", tensor, self._errors[pair])
        else:
            inexact = self._rounded(tensor, pair.encoding) if pair.encoding else tensor
        exact = self._clamped(tensor, -reach, reach) if pair.encoding else tensor
        return self._apply("SELECT", switch, inexact, exact, shape=tensor.shape, dtype=DType.FP32)

    def _rounded(self, tensor: Tensor, encoding: Encoding) -> Tensor:
        def constant(value: float) -> Tensor:
            data = np.full((1,) * len(tensor.shape), value, np.float32)
            return Tensor(next(self._names), DType.FP32, data.shape, data)

        shift = Tensor(next(self._names), DType.INT8, (1,), np.zeros(1, np.int8))
        steps = self._apply("MUL", self._clamped(tensor, *encoding.ends), constant(1 / encoding.scale), shift)
        whole = self._apply("FLOOR", self._apply("ADD", steps, constant(0.5)))
        return self._apply("MUL", whole, constant(encoding.scale), shift)

    def _clamped(self, tensor: Tensor, low: float, high: float) -> Tensor:
        low, high = float(np.float32(low)), float(np.float32(high))
        return self._apply("CLAMP", tensor, min_val=low, max_val=high, nan_mode="PROPAGATE")

    def _apply(
        self, kind: str, *operands: Tensor, dtype: DType | None = None, shape: Any = None, **attributes: Any
    ) -> Tensor:
        """The result has the first operand's type and shape, unless they are given."""
        result = Tensor(next(self._names), dtype or operands[0].dtype, shape or operands[0].shape)
        self._operators.append(Operator(kind, list(operands), [result], attributes))
        return result
