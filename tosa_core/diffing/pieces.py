"""Carries limits through a large operator a slice at a time, since that takes dozens of arrays in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tosa_core.diffing.bounds import is_exact
from tosa_core.diffing.float64 import as_numbers
from tosa_core.diffing.ranges import Range
from tosa_core.graph import Operator, Tensor
from tosa_core.ops import traits_of

MOST_VALUES = 1 << 18

Carrier = Callable[[Operator, Sequence[Range]], Range]


def in_pieces(operator: Operator, operands: Sequence[Range], carry: Carrier) -> Range | None:
    """The range of the operator's one result. None if it is small, or its slices do not follow from its operands'."""
    size = max((math.prod(tensor.shape) for tensor in (*operator.inputs, *operator.outputs)), default=0)
    if size <= MOST_VALUES or len(operator.outputs) != 1:
        return None
    if not any(each.limits for each in operands) and is_exact(operator):  # that needs no float64
        return None
    (result,), first = operator.outputs, operands[0] if operands else None
    if operator.kind == "RESHAPE" and first and first.limits:
        low, high = (each.reshape(result.shape) for each in first.limits)
        return Range(first.value.reshape(result.shape), (low, high))
    if (axis := _axis(operator)) is None:
        return None
    is_sliced = [len(each.shape) == len(result.shape) and each.shape[axis] > 1 for each in operator.inputs]
    is_sliced = [each and not (operator.kind == "MATMUL" and place) for place, each in enumerate(is_sliced)]
    length, whole = result.shape[axis], Range(np.zeros(result.shape, result.dtype.numpy))
    step = max(1, length * MOST_VALUES // size)
    for start in range(0, length, step):
        side = min(step, length - start)
        at = (*[slice(None)] * axis, slice(start, start + side))
        inputs = [
            _thinner(each, axis, side) if cut else each for each, cut in zip(operator.inputs, is_sliced, strict=True)
        ]
        part = carry(
            replace(operator, inputs=inputs, outputs=[_thinner(result, axis, side)]),
            [_sliced(each, at) if cut else each for each, cut in zip(operands, is_sliced, strict=True)],
        )
        if part.limits and not whole.limits:
            low = as_numbers(whole.value, result.dtype).astype(np.result_type(*part.limits))
            whole = Range(whole.value, (low, low.copy()))
        whole.value[at] = part.value
        if whole.limits:
            whole.limits[0][at], whole.limits[1][at] = part.ends(result.dtype)
    return whole


def _axis(operator: Operator) -> int | None:
    """The longest along which the results are apart. The last is left whole, since it may have a scale for each."""
    shape = operator.outputs[0].shape
    if operator.kind == "MATMUL":  # by its rows, which leave the right operand whole
        return len(shape) - 2 if shape[-2] > 1 and len(operator.inputs[0].shape) == len(shape) else None
    if not (traits_of(operator).dependence.is_elementwise or operator.kind.startswith("REDUCE_")):
        return None
    return max((axis for axis, side in enumerate(shape[:-1]) if side > 1), key=shape.__getitem__, default=None)


def _thinner(tensor: Tensor, axis: int, side: int) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:axis], side, *tensor.shape[axis + 1 :]), data=None)


def _sliced(known: Range, at: tuple[slice, ...]) -> Range:
    return Range(known.value[at], known.limits and (known.limits[0][at], known.limits[1][at]), known.seen)
