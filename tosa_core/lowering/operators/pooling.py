"""Average and maximum pooling."""

from __future__ import annotations

import math

import numpy as np

from tosa_core.graph import Operator, Shape
from tosa_core.graph.dtypes import Array, DType
from tosa_core.ir.expr import Expr, Kind, const, constant, load
from tosa_core.ir.fast_paths import FastPath
from tosa_core.lowering.emitter import Emitter, spread
from tosa_core.lowering.encodings import decode, kind_of
from tosa_core.lowering.operators.arithmetic import Lowering, checked_sum, extremum, reduction, sum_type, zero_point
from tosa_core.lowering.operators.layout import numbers
from tosa_core.lowering.operators.rescale import apply_scale_32
from tosa_core.lowering.operators.windows import Form, Slide, windows

PASS_COST = 10  # of writing an element and reading it back, in taps of a window


def _slides(op: Operator) -> list[Slide]:
    """Padding takes no part in a pool, and some exporters pool globally with a window far wider than the image."""
    if op.kind.endswith("ADAPTIVE"):
        kernel, stride, pad = (numbers(tensor) for tensor in op.inputs[-3:])
    else:
        kernel, stride, pad = (op.attributes[name] for name in ("kernel", "stride", "pad"))
    slides = (Slide(op.outputs[0].shape[1 + axis], kernel[axis], -pad[2 * axis], stride[axis]) for axis in (0, 1))
    return [slide.trimmed(side) for slide, side in zip(slides, op.inputs[0].shape[1:3], strict=True)]


def _taps(emitter: Emitter, op: Operator, fill: Expr) -> tuple[Expr, Shape]:
    """The operand over [N, OH, OW, C, KH, KW], and that shape."""
    source = op.inputs[0]
    dtype = fill.kind.dtype if fill.kind.is_float else source.dtype.numpy
    form = Form(dtype, lambda stored, shape: decode(stored, source.dtype, shape), fill, fill)
    view = windows(emitter, emitter.view(source), form, _slides(op))[0].permute([0, 1, 2, 5, 3, 4])
    return load(view), view.shape


def _along_rows(emitter: Emitter, op: Operator, taps: Expr, shape: Shape, combine: str) -> tuple[Expr, Shape]:
    """Where that pays, each row's taps are combined first, which serves all the windows that hold the row."""
    (batch, height, width, channels, tall, wide), view, stride = shape, taps.view, _slides(op)[0].stride
    rows = (height - 1) * stride + tall
    pays = rows * (wide + PASS_COST) + height * tall < height * tall * wide
    is_overlapping = view and min(tall, wide) > 1 and view.strides[1] in (0, stride * view.strides[4])
    if not (view and is_overlapping and emitter.compilation.takes(FastPath.SEPARABLE_POOL, pays)):
        return taps, shape
    strides = view.strides
    across = view.strided((batch, rows, width, channels, wide), (strides[0], strides[4], *strides[2:4], strides[5]))
    combined = reduction(combine, load(across), wide)
    dtype = sum_type(combined) if combine == "add" else view.buffer.dtype
    by_row = emitter.compute(combined, across.shape[:-1], dtype, (wide,))
    first, step, *others = by_row.strides
    return load(by_row.strided((*shape[:4], tall), (first, stride * step, *others, step))), (*shape[:4], tall)


def _max_pool(emitter: Emitter, op: Operator) -> None:
    dtype = op.inputs[0].dtype
    combine = extremum("max", kind_of(dtype), op.attributes)
    lowest = math.nan if combine == "max_number" else -math.inf if dtype.is_float else dtype.limits[0]
    value, shape = _taps(emitter, op, const(lowest, kind_of(dtype)))
    value, shape = _along_rows(emitter, op, value, shape, combine)
    emitter.write(op.outputs[0], reduction(combine, value, math.prod(shape[4:])), shape[4:])


def _real_taps(slide: Slide, side: int) -> Array:
    starts = slide.start + slide.stride * np.arange(slide.outputs)
    counts: Array = np.minimum(starts + slide.taps, side) - np.maximum(starts, 0)
    return counts


def _avg_pool(emitter: Emitter, op: Operator) -> None:
    source, result = op.inputs[0], op.outputs[0]
    kind = kind_of(source.dtype)
    input_zp, output_zp = zero_point(emitter, op.inputs[1]), zero_point(emitter, op.inputs[2], result.shape)
    value, shape = _taps(emitter, op, input_zp.to(kind))
    rows, columns = (_real_taps(slide, side) for slide, side in zip(_slides(op), source.shape[1:3], strict=True))
    counts = np.outer(rows, columns)[..., None]
    window = math.prod(shape[4:])
    if kind.is_float or window << source.dtype.bits < DType.INT32.limits[1]:  # else each partial sum is checked
        value, shape = _along_rows(emitter, op, value, shape, "add")
    taps = math.prod(shape[4:])
    if kind is Kind.INT:
        total = checked_sum(emitter, value - spread(input_zp * (window // taps), shape), taps, DType.INT32)
        bits = np.frexp(counts - 1)[1].astype(np.int64)
        multiplier, shift = constant(((1 << 30) + 1 << bits) // counts, result.shape), constant(30 + bits, result.shape)
        lo, hi = source.dtype.limits
        mean = apply_scale_32(emitter, total, multiplier, shift, output_zp, lo).min(hi)
    else:
        mean = reduction("add", value, taps) / constant(counts.astype(kind.dtype), result.shape)
    emitter.write(result, mean, shape[4:])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE"), _avg_pool),
    **dict.fromkeys(("MAX_POOL2D", "MAX_POOL2D_ADAPTIVE"), _max_pool),
}
