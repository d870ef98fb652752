"""Steps that add convolutions, matrix products, pools and RESIZE to a draft, with the epilogues that get fused."""

from __future__ import annotations

import math
from typing import Any

from tosa_core.fuzzing.arithmetic import clamp, rescaled, with_constants
from tosa_core.fuzzing.draft import Draft, Unsuitable
from tosa_core.fuzzing.goals import LARGE_KERNEL
from tosa_core.graph import Shape, Tensor
from tosa_core.graph.dtypes import DType

# A kernel, padding, stride and dilation.
Window = tuple[Shape, Shape, Shape, Shape]


def _epilogue(draft: Draft, y: Tensor, source: DType) -> Tensor:
    if y.dtype in (DType.INT32, DType.FP32) and draft.chance(0.1):
        y = with_constants(draft, "ADD", y)
    if y.dtype.is_integer and y.dtype.bits > 16:
        if draft.chance(0.15):
            return y
        if draft.chance(0.1):
            draft.pool.append(y)
        y = rescaled(draft, y, source)
    return clamp(draft, "CLAMP", y) if not y.dtype.label.startswith("fp8") and draft.chance(0.4) else y


def any_window(draft: Draft, sides: Shape, pool: bool) -> Window:
    square, step = draft.pick(1, 1, 3, 3, 2, 5, None), draft.pick(1, 1, 1, 2, 2, None)
    if draft.rarely(0.03) or (draft.goal and draft.goal.value == LARGE_KERNEL):
        square = draft.pick(6, 7, 7, 8, 9, 11)
    return window(draft, sides, square, step, draft.chance(0.5), pool)


def window(draft: Draft, sides: Shape, square: int | None, step: int | None, same: bool, pool: bool = False) -> Window:
    """A window that fits these sides exactly. With no `square` or `step`, each axis gets its own kernel or stride."""
    axes = []
    for side in sides:
        kernel, stride = square or draft.between(1, 4), step or draft.between(1, 3)
        dilation = 1 if pool or draft.chance(0.85 if same else 0.6) else draft.pick(2, 3)
        extent = (kernel - 1) * dilation + 1
        before = extent // 2 if same else draft.between(0, kernel - pool)
        after = max((extent - 1) // 2 if same else 0, extent - side - before)
        after += -(side + before + after - extent) % stride
        if pool and after >= kernel:
            raise Unsuitable
        axes.append((kernel, (before, after), stride, dilation))
    kernels, pads, strides, dilations = zip(*axes, strict=True)
    return kernels, sum(pads, ()), strides, dilations


def _sum_of_products(draft: Draft, y: Tensor, x: Tensor, terms: int, bias: int = 0) -> Tensor:
    largest = 255 * 255 if x.dtype is DType.INT8 else 1 << 30
    usual = math.sqrt(terms) * 80 * draft.size(x).usual * 1.5
    return _epilogue(draft, draft.fitting(y, largest * terms + bias, usual), x.dtype)


def convolution(draft: Draft, kind: str, x: Tensor, taps: Window | None = None, channels: int = 0) -> Tensor:
    _, weight_type, out, acc_type = draft.types(kind, x)
    if weight_type.startswith("scaled") and not draft.goal:
        raise Unsuitable
    x = draft.ranked(x, 5 if kind == "CONV3D" else 4)
    kernel, pad, stride, dilation = taps or any_window(draft, x.shape[1:-1], pool=False)
    channels, depth = channels or draft.pick(x.shape[-1], draft.channels()), x.shape[-1]
    shape = (channels, *kernel, depth)
    geometry: dict[str, Any] = {"pad": pad, "stride": stride, "dilation": dilation}
    if kind == "DEPTHWISE_CONV2D":
        shape = (*kernel, depth, 1 if taps else draft.pick(1, 1, 1, 2, 3))
        channels, depth = depth * shape[-1], 1
    elif kind == "TRANSPOSE_CONV2D":
        out_pad = tuple(draft.between(-((side - 1) // 2), 2) for side in kernel for _ in range(2))
        geometry = {"out_pad": out_pad, "stride": stride}
    draft.afford(shape, math.prod(x.shape[:-1]))
    weight, bias_type = draft.fresh(weight_type, shape, 0.1, (math.prod(kernel) * depth) ** -0.5), DType[out.upper()]
    bias_values = draft.values(bias_type, (draft.pick(channels, channels, 1),), -20_000, 20_000)
    zero_points = draft.zero_point_of(x), draft.zero_point(weight.dtype) if draft.chance(0.4) else 0
    bias = draft.supply(bias_values, bias_type, 0.1)
    local_bound = draft.wanted(kind, "local_bound", draft.rarely(0.1))
    y = draft.b.operator(kind, x, weight, bias, *zero_points, acc_type=acc_type, local_bound=local_bound, **geometry)
    return _sum_of_products(draft, y, x, math.prod(kernel) * depth, 20_000)


def matrix_product(draft: Draft, kind: str, x: Tensor, width: int = 0, other: Tensor | None = None) -> Tensor:
    _, other_type, out = draft.types(kind, x)
    if other_type.startswith("scaled") and not draft.goal:
        raise Unsuitable
    x = x if len(x.shape) > 1 and draft.chance(0.2) else draft.ranked(x, 3)
    is_free, depth, width = not width, x.shape[-1], width or draft.channels()
    draft.afford((*x.shape[:-2], depth, width), x.shape[-2])
    batch = x.shape[:-2] if draft.chance(0.85) else tuple(draft.pick(1, side) for side in x.shape[:-2])
    if is_free and other_type == x.dtype.label and x.shape[-2] < 100 and draft.chance(0.3):  # as attention does
        rank = len(x.shape)
        other = draft.b.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if kind == "MATMUL" else x
    elif other is None:
        shape = (*batch, depth, width) if kind == "MATMUL" else (*batch, width, depth)
        other = draft.fresh(other_type, shape, 0.3, depth**-0.5)
    other_zero = draft.zero_point(other.dtype) if draft.chance(0.6) else 0
    y = draft.b.operator(kind, x, other, draft.zero_point_of(x), other_zero, out=out)
    return _sum_of_products(draft, y, x, depth)


def pool(draft: Draft, kind: str, x: Tensor) -> Tensor:
    types, x = draft.types(kind, x), draft.ranked(x, 4)
    kernel, pad, stride, _ = any_window(draft, x.shape[1:3], pool=True)
    if draft.chance(0.15):
        kernel, pad = x.shape[1:3], (0, 0, 0, 0)
    average = kind.startswith("AVG")
    zero_points = [draft.zero_point(x.dtype) for _ in range(2 * average)]
    mode = {"acc_type": types[-1]} if average else {"nan_mode": draft.nan_mode()}
    result: Tensor = draft.b.operator(kind, x, *zero_points, kernel=kernel, stride=stride, pad=pad, **mode)
    return result


def resize(draft: Draft, kind: str, x: Tensor) -> Tensor:
    draft.types(kind, x)
    x, axes = draft.ranked(x, 4), []
    for side in x.shape[1:3]:
        up, down = draft.pick((2, 1), (4, 2), (1, 2), (3, 2), (2, 3), (6, 2), (1, 1))
        offset, border = draft.between(-(up // 2), 0), draft.between(0, up - 1)
        border -= ((side - 1) * up - offset + border) % down
        axes.append(((up, down), offset, border))
    scales, offsets, borders = zip(*axes, strict=True)
    if max(x.shape[1:3]) > 4000:
        raise Unsuitable
    y = draft.b.resize(x, scales, offsets, borders, draft.pick("NEAREST", "BILINEAR"))
    gain = 1 if y.dtype is x.dtype else scales[0][0] * scales[1][0]
    return _epilogue(draft, draft.sized(y, draft.size(x).bound * gain), x.dtype)
