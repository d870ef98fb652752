"""Splits each block-scaled tensor into its values and its scales, so that no backend sees one.

Some of the operators that this leaves, such as a SLICE of scales, have types for which TOSA has no such operator.
"""

from __future__ import annotations

from dataclasses import replace

from tosa_core import validation
from tosa_core.errors import ValidationError
from tosa_core.graph import Graph, Operator, Tensor
from tosa_core.graph.dtypes import DType
from tosa_core.validation.inference import shape_constant

_BLOCK = 32
_CONTRACTIONS = ("CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "MATMUL_T")
_PART_TYPES = {dtype for dtype in DType if dtype.label.startswith(("fp4", "fp6", "fp8", "mx"))}
_TAKE_LISTS = ("COND_IF", "WHILE_LOOP", "CUSTOM")


def split_block_scaled(graph: Graph) -> Graph:
    """For a specialized graph. A block-scaled input or output `x` becomes `x` and `x_scale`."""
    graphs = graph.graphs()
    scaled = (any(tensor.block_size for tensor in each.tensors()) for each in graphs)
    if not any(scaled):
        return graph
    split = {each: replace(each) for each in graphs}
    for each in split.values():
        _Splitter(split).rewrite(each)
    return split[graph]


def is_widened(tensor: Tensor) -> bool:
    """Whether the split made this tensor, to hold a block-scaled operand of a contraction in fp32."""
    return tensor.name.endswith((":operand0", ":operand1"))


def is_outside_tosa(operator: Operator) -> bool:
    """Whether the split has left this operator, or one inside it, with types that TOSA does not allow it."""
    graph = validation.graph_of(operator)
    tensors = (tensor for each in graph.all_operators() for tensor in (*each.inputs, *each.outputs))
    if not any(tensor.dtype in _PART_TYPES or is_widened(tensor) for tensor in tensors):
        return False
    try:
        validation.requirements(graph)
    except ValidationError:
        return True
    return False


class _Splitter:
    def __init__(self, graphs: dict[Graph, Graph]) -> None:
        self._graphs = graphs
        self._parts: dict[Tensor, list[Tensor]] = {}
        self._operators: list[Operator] = []

    def rewrite(self, graph: Graph) -> None:
        for operator in graph.operators:
            self._operator(operator)
        graph.inputs, graph.outputs = self._split(*graph.inputs), self._split(*graph.outputs)
        graph.operators = self._operators

    def _split(self, *tensors: Tensor) -> list[Tensor]:
        """The tensors, with values and scales in place of each that is block-scaled."""
        for tensor in tensors:
            if tensor.block_size and tensor not in self._parts:
                blocks = (*tensor.shape[:-1], tensor.shape[-1] // _BLOCK)
                scales = Tensor(f"{tensor.name}_scale", DType.FP8UE8M0, blocks, tensor.scale_data)
                self._parts[tensor] = [replace(tensor, block_size=None, scale_data=None), scales]
        return [part for tensor in tensors for part in self._parts.get(tensor, [tensor])]

    def _operator(self, operator: Operator) -> None:
        kind, inputs, outputs = operator.kind, operator.inputs, operator.outputs
        if kind in _TAKE_LISTS:
            attributes = {
                name: self._graphs[value] if isinstance(value, Graph) else value
                for name, value in operator.attributes.items()
            }
            self._operators.append(operator.derived(kind, self._split(*inputs), self._split(*outputs), attributes))
        elif not any(tensor.block_size for tensor in (*inputs, *outputs)):
            self._operators.append(operator)
        elif kind == "CAST":
            self._cast(operator, inputs[0], outputs[0])
        elif kind in _CONTRACTIONS:
            plain = [
                self._widened(operator, each, place) if each.block_size else each for place, each in enumerate(inputs)
            ]
            self._operators.append(replace(operator, inputs=plain))
        else:
            self._move(operator)

    def _cast(self, origin: Operator, source: Tensor, result: Tensor) -> None:
        kind = "CAST_FROM_BLOCK_SCALED" if source.block_size else "CAST_TO_BLOCK_SCALED"
        self._operators.append(origin.derived(kind, self._split(source), self._split(result), {"block_size": _BLOCK}))

    def _widened(self, reader: Operator, tensor: Tensor, place: int) -> Tensor:
        result = Tensor(f"{reader.name}:operand{place}", DType.FP32, tensor.shape)
        self._cast(reader, tensor, result)
        return result

    def _move(self, operator: Operator) -> None:
        """An operator that only moves whole blocks about is applied to the values, and again to the scales."""
        values, scales = self._split(operator.outputs[0])
        operands = [self._split(tensor) for tensor in operator.inputs]
        for_scales = [parts[-1] for parts in operands]
        if operator.kind == "RESHAPE":
            for_scales[1] = shape_constant(f"{scales.name}:shape", scales.shape)
        elif operator.kind == "SLICE":
            assert for_scales[1].data is not None
            *leading, last = for_scales[1].data.tolist()
            for_scales[1] = shape_constant(f"{scales.name}:start", (*leading, last // _BLOCK))
            for_scales[2] = shape_constant(f"{scales.name}:size", scales.shape)
        self._operators.append(replace(operator, inputs=[parts[0] for parts in operands], outputs=[values]))
        self._operators.append(replace(operator, inputs=for_scales, outputs=[scales]))
