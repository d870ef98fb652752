"""Convolutions and matrix products: each is a dot of two views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tosa_core.graph import Operator, Shape, Tensor
from tosa_core.ir.expr import Expr, const, load
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.views import View
from tosa_core.lowering.emitter import Emitter
from tosa_core.lowering.encodings import decode, encode
from tosa_core.lowering.operators.accumulation import Accumulation
from tosa_core.lowering.operators.arithmetic import Lowering, checked_add, sum_type
from tosa_core.lowering.operators.block_scaled import unscaled
from tosa_core.lowering.operators.layout import numbers
from tosa_core.lowering.operators.windows import Slide, windows

# A depthwise multiplier up to this is too short for a vector, so the input's channels are repeated instead.
MOST_REPEATS = 7
FEW_CHANNELS = 8  # with no more, one phase of a transposed convolution leaves half of a vector idle


def _biased(emitter: Emitter, total: Expr, bias: Tensor, shape: Shape, channels: Shape) -> Expr:
    """The result's stored value. The last axes of `shape` are `channels`, which together index the bias."""
    biases = emitter.parameter_view(bias)
    biases = biases.split(0, *channels) if biases.size > 1 else biases
    value = decode(load(biases.broadcast(shape)), bias.dtype, shape).to(total.kind)
    return encode(checked_add(emitter, total, value, bias.dtype), bias.dtype)


def _dense(accumulation: Accumulation, taps: View, weights: View) -> tuple[Expr, Shape, Shape]:
    """From windows [N, *outputs, *taps, IC] and weights [OC, *taps, IC]: the sum, its shape and its reduced shape."""
    depth = len(weights.shape) - 1
    shape, reduced = (*taps.shape[:depth], weights.shape[0]), weights.shape[1:]
    left = taps.permute([*range(depth), None, *range(depth, 2 * depth)]).broadcast(shape + reduced)
    return accumulation.total(left, weights.broadcast(shape + reduced), depth), shape, reduced


def _grouped(accumulation: Accumulation, taps: View, weights: View) -> tuple[Expr, Shape, Shape]:
    """As `_dense` in two dimensions, for weights as deep as one group. The result's channels are split by group."""
    groups, reduced = taps.shape[5] // weights.shape[3], weights.shape[1:]
    shape = (*taps.shape[:3], groups, weights.shape[0] // groups)
    left = taps.split(5, groups, weights.shape[3]).permute([0, 1, 2, 5, None, 3, 4, 6]).broadcast(shape + reduced)
    return accumulation.total(left, weights.split(0, *shape[3:]).broadcast(shape + reduced), 3), shape, reduced


def _slides(emitter: Emitter, op: Operator, weights: View, first_axis: int) -> tuple[list[Slide], View]:
    """With the weights of the taps that they keep, which are along the axes from `first_axis` on."""
    pad, stride, dilation = (op.attributes[name] for name in ("pad", "stride", "dilation"))
    sides, taps = op.outputs[0].shape[1:-1], weights.shape[first_axis:]
    slides = [Slide(side, taps[axis], -pad[2 * axis], stride[axis], dilation[axis]) for axis, side in enumerate(sides)]
    trimmed = [slide.trimmed(side) for slide, side in zip(slides, op.inputs[0].shape[1:-1], strict=True)]
    can_trim = trimmed != slides and (op.outputs[0].dtype.is_integer or _are_finite(weights))
    if not (can_trim and emitter.compilation.takes(FastPath.TRIMMED_WINDOWS)):
        return slides, weights
    for axis, (whole, kept) in enumerate(zip(slides, trimmed, strict=True), first_axis):
        weights = weights.along(axis, (kept.start - whole.start) // whole.dilation, kept.taps)
    return trimmed, weights


def _are_finite(weights: View) -> bool:
    """Whether they are known to be. Padding times infinity is NaN."""
    buffer = weights.buffer
    return buffer.data is not None and buffer.dtype.kind == "f" and bool(np.isfinite(weights.array()).all())


def _staged_weights(emitter: Emitter, accumulation: Accumulation) -> View:
    return accumulation.forms[1].staged(emitter, accumulation.sources[1])


def _convolution(emitter: Emitter, op: Operator, order: Sequence[int] = ()) -> None:
    """`order` takes the weights' axes to [OC, *taps, IC], if they are not so."""
    result, order = op.outputs[0], order or range(len(op.inputs[1].shape))
    accumulation = Accumulation(emitter, op.inputs[:2], op.inputs[3:], result.dtype, order[1:])
    slides, weights = _slides(emitter, op, _staged_weights(emitter, accumulation).permute(order), 1)
    (taps,) = windows(emitter, accumulation.sources[0], accumulation.forms[0], slides)
    total, shape, reduced = (_dense if taps.shape[-1] == weights.shape[-1] else _grouped)(accumulation, taps, weights)
    channels = shape[len(result.shape) - 1 :]
    emitter.write_stored(result, _biased(emitter, total, op.inputs[2], shape, channels), shape, reduced)


def _depthwise(emitter: Emitter, op: Operator) -> None:
    result, (channels, multiplier) = op.outputs[0], op.inputs[1].shape[2:]
    if channels == 1:  # as ExecuTorch writes the first layer for sound or a grey image
        _convolution(emitter, op, (3, 0, 1, 2))
        return
    accumulation = Accumulation(emitter, op.inputs[:2], op.inputs[3:], result.dtype, (0, 1), dense=False)
    slides, weights = _slides(emitter, op, _staged_weights(emitter, accumulation), 0)
    source, kernel = accumulation.sources[0], weights.shape[:2]
    if min(multiplier, channels) > 1 and emitter.compilation.takes(
        FastPath.REPEATED_CHANNELS, multiplier <= MOST_REPEATS
    ):
        repeated = source.permute([0, 1, 2, 3, None]).broadcast((*source.shape, multiplier))
        channels, multiplier = channels * multiplier, 1
        source = emitter.reshape(repeated, (*source.shape[:3], channels))
        weights = emitter.reshape(weights, (*kernel, channels, 1))
    (taps,) = windows(emitter, source, accumulation.forms[0], slides)
    if multiplier == 1:
        shape, left, right = result.shape, taps.permute([0, 1, 2, 5, 3, 4]), weights.permute([2, 0, 1])
    else:
        shape = (*result.shape[:3], channels, multiplier)
        left, right = taps.permute([0, 1, 2, 5, None, 3, 4]), weights.permute([2, 3, 0, 1])
    total = accumulation.total(left.broadcast((*shape, *kernel)), right.broadcast((*shape, *kernel)), 2)
    emitter.write_stored(result, _biased(emitter, total, op.inputs[2], shape, shape[3:]), shape, kernel)


def _phases(op: Operator, axis: int) -> list[tuple[int, int, Slide]]:
    """Outputs a stride apart use the same taps, and so are a plain convolution: (first output, last tap, slide)."""
    stride, before = op.attributes["stride"][axis], op.attributes["out_pad"][2 * axis]
    side, kernel = op.outputs[0].shape[1 + axis], op.inputs[1].shape[1 + axis]
    phases = []
    for first_tap in range(min(stride, kernel)):
        first_output = (first_tap + before) % stride
        outputs, taps = len(range(first_output, side, stride)), len(range(first_tap, kernel, stride))
        last_tap = first_tap + (taps - 1) * stride
        if outputs:
            phases.append((first_output, last_tap, Slide(outputs, taps, (first_output - before - last_tap) // stride)))
    return phases


def _joined_phases(emitter: Emitter, op: Operator, accumulation: Accumulation) -> View:
    """Where each stride divides the kernel, all phases have the same windows, and so can be columns of one product."""
    batch, *sides, channels = op.outputs[0].shape
    (down, across), pads = op.attributes["stride"], op.attributes["out_pad"][::2]
    weights, slides, crops = _staged_weights(emitter, accumulation), [], []
    for axis, side, stride, before in zip((1, 3), sides, (down, across), pads, strict=True):
        taps, (first, crop) = weights.shape[axis] // stride, divmod(-before, stride)
        weights = weights.split(axis, taps, stride).along(axis, taps - 1, taps, -1)
        slides.append(Slide((crop + side - 1) // stride + 1, taps, first - taps + 1))
        crops.append(crop)
    weights = weights.permute([2, 4, 0, 1, 3, 5])
    (views,) = windows(emitter, accumulation.sources[0], accumulation.forms[0], slides)
    columns = emitter.reshape(weights, (down * across * channels, *weights.shape[3:]))
    total, shape, reduced = _dense(accumulation, views, columns)
    sums = emitter.compute(total, shape, sum_type(total), reduced).split(3, down, across, channels)
    image = emitter.reshape(sums.permute([0, 1, 3, 2, 4, 5]), (batch, shape[1] * down, shape[2] * across, channels))
    return image.slice((0, *crops, 0), op.outputs[0].shape)


def _transposed(emitter: Emitter, op: Operator) -> None:
    tensor, bias, strides = op.outputs[0], op.inputs[2], op.attributes["stride"]
    accumulation = Accumulation(emitter, op.inputs[:2], op.inputs[3:], tensor.dtype, (1, 2, 3))
    is_even = max(strides) > 1 and not any(np.remainder(op.inputs[1].shape[1:3], strides))
    can_join = is_even and not accumulation.may_overflow  # sums that are then cropped must not be checked
    if can_join and emitter.compilation.takes(FastPath.JOINED_PHASES, tensor.shape[3] <= FEW_CHANNELS):
        sums = _joined_phases(emitter, op, accumulation)
        emitter.write_stored(tensor, _biased(emitter, load(sums), bias, sums.shape, sums.shape[3:]), sums.shape)
        return
    phases = list(itertools.product(_phases(op, 0), _phases(op, 1)))
    layouts = [[slide for _, _, slide in phase] for phase in phases]
    result = emitter.allocate_result(tensor)
    if sum(y.outputs * x.outputs for y, x in layouts) < tensor.shape[1] * tensor.shape[2]:
        emitter.store(result, _biased(emitter, const(0, accumulation.kind), bias, tensor.shape, tensor.shape[3:]))
    if not phases:
        return
    weights = _staged_weights(emitter, accumulation)
    for phase, taps in zip(
        phases, windows(emitter, accumulation.sources[0], accumulation.forms[0], *layouts), strict=True
    ):
        place, flipped = result, weights
        for axis, ((first_output, last_tap, slide), stride) in enumerate(zip(phase, strides, strict=True), 1):
            place = place.along(axis, first_output, slide.outputs, stride)
            flipped = flipped.along(axis, last_tap, slide.taps, -stride)
        total, shape, reduced = _dense(accumulation, taps, flipped)
        emitter.store(place, _biased(emitter, total, bias, shape, shape[3:]), reduced)


def _matmul(emitter: Emitter, op: Operator) -> None:
    result, right_rank = op.outputs[0], len(op.inputs[1].shape)
    depth_axis, column_axis = right_rank - 2, right_rank - 1
    if op.kind != "MATMUL":
        depth_axis, column_axis = column_axis, depth_axis
    accumulation = Accumulation(emitter, op.inputs[:2], op.inputs[2:], result.dtype, [depth_axis])
    left = accumulation.forms[0].staged(emitter, accumulation.sources[0])
    if left.shape[-1] > 1 and left.strides[-1] != 1:
        left = emitter.contiguous(left)
    reduced, last = left.shape[-1:], len(left.shape) - 1
    left = left.permute([*range(last), None, last])
    right = _staged_weights(emitter, accumulation).permute([*range(right_rank - 2), None, column_axis, depth_axis])
    total = accumulation.total(left.broadcast(result.shape + reduced), right.broadcast(result.shape + reduced), 1)
    emitter.write(result, total, reduced)


def _with_scales_applied(emitter: Emitter, op: Operator) -> Sequence[Tensor]:
    return [unscaled(emitter, op.inputs[at], op.inputs[at + 1], op.attributes["block_size"]) for at in (0, 2)]


def _block_scaled_convolution(emitter: Emitter, op: Operator) -> None:
    attributes = dict(zip(("pad", "stride", "dilation"), map(numbers, op.inputs[5:]), strict=True))
    _convolution(emitter, Operator(op.kind, [*_with_scales_applied(emitter, op), op.inputs[4]], op.outputs, attributes))


def _block_scaled_matmul(emitter: Emitter, op: Operator) -> None:
    _matmul(emitter, Operator(op.kind, [*_with_scales_applied(emitter, op)], op.outputs))


LOWERINGS: dict[str, Lowering] = {
    "CONV2D": _convolution,
    "CONV2D_BLOCK_SCALED": _block_scaled_convolution,
    "CONV3D": _convolution,
    "DEPTHWISE_CONV2D": _depthwise,
    "MATMUL": _matmul,
    "MATMUL_T": _matmul,
    "MATMUL_T_BLOCK_SCALED": _block_scaled_matmul,
    "TRANSPOSE_CONV2D": _transposed,
}
