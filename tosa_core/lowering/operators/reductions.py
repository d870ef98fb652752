"""Reductions along one axis."""

from __future__ import annotations

from tosa_core.graph import Operator, Shape
from tosa_core.ir.expr import Expr, Kind, coordinate, load, select
from tosa_core.ir.fast_paths import FastPath
from tosa_core.lowering.emitter import Emitter
from tosa_core.lowering.encodings import decode
from tosa_core.lowering.operators.arithmetic import Lowering, checked_sum, extremum, reduction


def _elements(emitter: Emitter, op: Operator) -> tuple[Expr, Shape]:
    """The operand over the result's shape followed by the reduced axis, and that shape."""
    source, axis = op.inputs[0], op.attributes["axis"]
    kept = [None if each == axis else each for each in range(len(source.shape))]
    if len(op.outputs[0].shape) < len(kept):
        kept.remove(None)
    view = emitter.view(source).permute([*kept, axis])
    return decode(load(view), source.dtype, view.shape), view.shape


def _reduce(combine: str) -> Lowering:
    def lower(emitter: Emitter, op: Operator) -> None:
        source, result = op.inputs[0], op.outputs[0]
        # ExecuTorch takes a mean over a height of 1 so, and as a reduction it would keep its neighbours apart.
        if (source.shape, source.dtype) == (result.shape, result.dtype) and not source.dtype.is_float:
            emitter.rearrange(result, emitter.view(source))
            return
        value, shape = _elements(emitter, op)
        if combine == "add":
            total = checked_sum(emitter, value, shape[-1], op.outputs[0].dtype)
        elif value.kind is Kind.BOOL:
            total = reduction(combine, value.to(Kind.INT), shape[-1]) > 0
        else:
            total = reduction(extremum(combine, value.kind, op.attributes), value, shape[-1])
        emitter.write(op.outputs[0], total, shape[-1:])

    return lower


def _position_of(name: str) -> Lowering:
    def lower(emitter: Emitter, op: Operator) -> None:
        value, shape = _elements(emitter, op)
        outer, count = shape[:-1], shape[-1]
        low_bits = (count - 1).bit_length()
        if (
            value.kind is Kind.INT
            and value.bits + low_bits <= 32
            and emitter.compilation.takes(FastPath.PACKED_POSITION)
        ):
            # The position rides in the low bits of its value, so that one pass finds both. The first of equals wins.
            position, mask = coordinate(shape, len(outer)), (1 << low_bits) - 1
            keys = (value << low_bits) + (position if name == "min" else mask - position)
            low = reduction(name, keys, count) & mask
            emitter.write(op.outputs[0], (low if name == "min" else mask - low).within(0, count - 1), (count,))
            return
        best = reduction(extremum(name, value.kind, op.attributes), value, count)
        dtype = value.kind.dtype if value.kind.is_float else op.inputs[0].dtype.numpy
        best = load(emitter.compute(best, outer, dtype, (count,)).permute([*range(len(outer)), None]).broadcast(shape))
        found = value.equals(best)
        if value.kind.is_float:
            found |= ~(value.equals(value) | best.equals(best))
        first = reduction("min", select(found, coordinate(shape, len(outer)), count - 1), count)
        emitter.write(op.outputs[0], first, (count,))

    return lower


LOWERINGS: dict[str, Lowering] = {
    "ARGMAX": _position_of("max"),
    "ARGMIN": _position_of("min"),
    "REDUCE_ALL": _reduce("min"),
    "REDUCE_ANY": _reduce("max"),
    "REDUCE_MAX": _reduce("max"),
    "REDUCE_MIN": _reduce("min"),
    "REDUCE_PRODUCT": _reduce("mul"),
    "REDUCE_SUM": _reduce("add"),
}
