"""What the shape of a graph tells about its layers, without running it."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from tosa_core.diffing.case import results_of
from tosa_core.graph import Graph, Operator, Tensor

# Operators that only rearrange or select values. Exporters differ in where they put them.
MOVES = frozenset({"IDENTITY", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE"})
# Operators whose results have the scale and the zero point of their first operand.
KEEP_SCALE = MOVES | {"CLAMP", "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN"}
CONVOLUTIONS = frozenset({"CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"})
PRODUCTS = CONVOLUTIONS | {"MATMUL", "MATMUL_T"}
_BOOKKEEPING = MOVES | {"CAST", "CLAMP", "RESCALE"}
_CONVERTING = frozenset({"ADD", "CLAMP", "MUL", "SUB"})
# The places of the zero points among an operator's operands: by the input that each is for, and the result's.
_INPUT_ZERO_POINTS = {kind: {0: 3} for kind in (*CONVOLUTIONS, "RESCALE")} | {
    "AVG_POOL2D": {0: 1},
    "MATMUL": {0: 2, 1: 3},
    "MATMUL_T": {0: 2, 1: 3},
    "NEGATE": {0: 1},
}
_OUTPUT_ZERO_POINTS = {"AVG_POOL2D": 2, "NEGATE": 2, "RESCALE": 4}


def is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype.is_integer and tensor.dtype.bits <= 16


def size_of(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def arithmetic(operators: Iterable[Operator]) -> list[str]:
    """The kinds that a quantised layer and its float version have in common. A linear layer may be any product."""
    kinds = (each.kind for each in operators if each.kind not in _BOOKKEEPING)
    return sorted("PRODUCT" if kind in PRODUCTS else kind for kind in kinds)


class Topology:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_name = {tensor.name: tensor for tensor in graph.tensors()}
        self.place = {operator: place for place, operator in enumerate(graph.operators)}
        self.maker = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
        self.readers: dict[Tensor, list[Operator]] = collections.defaultdict(list)
        self.varying = set(graph.inputs)  # the tensors that depend on the inputs
        for operator in graph.operators:
            for tensor in dict.fromkeys(operator.inputs):
                self.readers[tensor].append(operator)
            if not self.varying.isdisjoint(operator.inputs):
                self.varying.update(operator.outputs)

    def layers(self) -> list[Tensor]:
        """The results that are stored narrow, or as floats, and the outputs. Accumulators lie inside layers."""
        outputs, in_steps = set(self.graph.outputs), set(self._floats_in_steps())

        def is_layer(tensor: Tensor) -> bool:
            is_stored = is_quantized(tensor) or tensor.dtype.is_float
            return tensor in outputs or (is_stored and self.maker[tensor].kind not in MOVES and tensor not in in_steps)

        return [
            each
            for each in results_of(self.graph.operators)
            if each in self.varying and size_of(each) and is_layer(each)
        ]

    def _floats_in_steps(self) -> Iterator[Tensor]:
        """Floats that count steps and not real units: from a scale to a CAST to integers, and the other way."""
        for cast in (each for each in self.graph.operators if each.kind == "CAST" and each.inputs[0] in self.varying):
            (source,), (result,) = cast.inputs, cast.outputs
            chain = []
            if source.dtype.is_float and result.dtype.is_integer:
                while (maker := self.maker.get(source)) and (operand := self._only_operand(maker)):
                    chain.append(source)
                    if maker.kind == "MUL":
                        yield from chain
                        break
                    source = operand
            elif source.dtype.is_integer and result.dtype.is_float:
                while len(readers := self.readers[result]) == 1 and self._only_operand(readers[0]):
                    chain.append(result)
                    if readers[0].kind == "MUL":
                        yield from chain
                        break
                    result = readers[0].outputs[0]

    def _only_operand(self, operator: Operator) -> Tensor | None:
        """The one that is not constant, if the operator could be a step in quantising or dequantising it."""
        operands = [each for each in operator.inputs if each in self.varying]
        return operands[0] if len(operands) == 1 and operator.kind in _CONVERTING else None

    def last_of_layer(self, layer: str | None) -> Tensor | None:
        """The result of the source's layer of that name, before any change of layout."""
        return self._ends.get(layer) if layer else None

    @functools.cached_property
    def _ends(self) -> dict[str | None, Tensor]:
        working = (each for each in self.graph.operators if each.kind not in MOVES)
        return {each.layer: tensor for each in working for tensor in each.outputs if tensor in self.varying}

    def between(self, known: Container[Tensor], tensor: Tensor) -> list[Operator]:
        """The operators that make the tensor from known ones and constants, in order."""
        found, waiting = set(), [tensor]
        while waiting:
            if (maker := self.maker.get(waiting.pop())) and maker not in found:
                found.add(maker)
                waiting += [each for each in maker.inputs if each not in known]
        return sorted(found, key=self.place.__getitem__)

    def sources(self, operators: Sequence[Operator]) -> list[Tensor]:
        """The tensors that these operators read, and that are neither constant nor their own."""
        made = set(results_of(operators))
        read = dict.fromkeys(tensor for operator in operators for tensor in operator.inputs)
        return [tensor for tensor in read if tensor in self.varying and tensor not in made]

    def arithmetic(self, operators: Iterable[Operator]) -> list[str]:
        return arithmetic(each for each in operators if not self.varying.isdisjoint(each.inputs))

    def uses(self, tensor: Tensor, through: Callable[[Operator], bool]) -> Iterator[tuple[Operator, Tensor]]:
        """The operators that read the tensor, if need be `through` others, each with the operand that it gets."""
        waiting = [tensor]
        while waiting:
            for reader in self.readers[operand := waiting.pop()]:
                if through(reader):
                    waiting += reader.outputs
                else:
                    yield reader, operand

    def keeps_zero_point(self, operator: Operator) -> bool:
        """An average needs none, so exporters give it zeros whatever the zero point is."""
        if operator.kind == "RESCALE":
            maker = self.maker.get(operator.inputs[0])
            return bool(maker and maker.kind == "RESIZE") and _scalar(operator, 4) == 0
        if operator.kind == "AVG_POOL2D":
            return _scalar(operator, 1) == _scalar(operator, 2) == 0
        return operator.kind in KEEP_SCALE or operator.kind in ("CONCAT", "GATHER", "RESIZE", "SCATTER")

    def next_arithmetic(self, tensor: Tensor) -> set[str]:
        """Exporters write a mean as a pool or as a sum, so those count as one kind."""
        kinds = arithmetic(reader for reader, _ in self.uses(tensor, lambda each: each.kind in _BOOKKEEPING))
        return {"REDUCE_SUM" if kind == "AVG_POOL2D" else kind for kind in kinds}

    def clamped_to(self, tensor: Tensor) -> tuple[float, float]:
        """The values of a tensor that only a CLAMP reads matter only within its bounds."""
        readers = [reader for reader, _ in self.uses(tensor, lambda each: each.kind in MOVES)]
        if len(readers) != 1 or readers[0].kind != "CLAMP" or tensor in self.graph.outputs:
            return -math.inf, math.inf
        return float(readers[0].attributes["min_val"]), float(readers[0].attributes["max_val"])

    def zero_points(self, tensor: Tensor) -> tuple[int | None, list[int]]:
        """As the operator that makes the tensor has it, and as each one that reads it does."""
        maker = self.maker.get(tensor)
        while maker and self.keeps_zero_point(maker):
            maker = self.maker.get(maker.inputs[0])
        written = _scalar(maker, _OUTPUT_ZERO_POINTS.get(maker.kind)) if maker else None
        read = (
            _scalar(reader, _INPUT_ZERO_POINTS.get(reader.kind, {}).get(reader.inputs.index(operand)))
            for reader, operand in self.uses(tensor, self.keeps_zero_point)
            if not reader.attributes.get("input_unsigned")
        )
        return written, [each for each in read if each is not None]

    def channel_axes(self) -> dict[Tensor, int]:
        """Channels are last in a product's result, and are followed from there through changes of layout."""
        axes = {tensor: _first_guess(tensor) for tensor in self.graph.inputs}
        for operator in self.graph.operators:
            source = max((each for each in operator.inputs if each in axes), key=size_of, default=None)
            for tensor in operator.outputs if source else ():
                assert source is not None
                axes[tensor] = _followed(operator, source, axes[source], tensor)
        return axes


def _scalar(operator: Operator, place: int | None) -> int | None:
    data = None if place is None else operator.inputs[place].data
    return int(data.item()) if data is not None and data.size == 1 and data.dtype.kind == "i" else None


def _first_guess(tensor: Tensor) -> int:
    is_nchw = len(tensor.shape) == 4 and tensor.shape[1] <= 4 < min(tensor.shape[2:])
    return 1 if is_nchw else len(tensor.shape) - 1


def _followed(operator: Operator, source: Tensor, axis: int, result: Tensor) -> int:
    last = len(result.shape) - 1
    if axis < 0 or operator.kind in PRODUCTS:
        return last
    if operator.kind == "TRANSPOSE":
        return int(operator.attributes["perms"].index(axis))
    if operator.kind == "RESHAPE":
        span = math.prod(source.shape[axis:]), source.shape[axis]
        same = (at for at, side in enumerate(result.shape) if (math.prod(result.shape[at:]), side) == span)
        return max(same, default=last)
    return axis if len(source.shape) == len(result.shape) else last
