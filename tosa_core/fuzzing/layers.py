"""The layers and blocks of real networks, at their sizes. Most fast paths are chosen only for these."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

from tosa_core.errors import ValidationError
from tosa_core.fuzzing import arithmetic, movement, windows
from tosa_core.fuzzing.draft import Draft, Unsuitable
from tosa_core.graph import Shape, Tensor
from tosa_core.graph.dtypes import DType

_TYPES = {"int8": 12, "int16": 2, "fp32": 6, "fp16": 0.7, "bf16": 0.5}
_USUAL_SIDES = (8, 14, 16, 20, 24, 28, 28, 32, 32, 40, 48, 56, 64, 96, 112)
_AWKWARD_SIDES = (7, 10, 13, 19, 27, 30, 38, 57, 75)
_TOKENS = (1, 1, 2, 3, 7, 16, 49, 50, 64, 77, 128, 197, 256)
_WIDTHS = (64, 128, 192, 256, 312, 384, 512, 576, 768, 1000, 1024, 1280, 1536, 2049, 3072)
_LEAST_ELEMENTS = 12_000
_ATTEMPTS, _ATTEMPTS_A_BLOCK = 300, 30


def add_block(draft: Draft) -> bool:
    """Starts the draft's pool with an input, and ends it with the result of a block, if the aim allows one."""
    if not (element := draft.weighted_type(_TYPES)):
        return False
    for attempt in range(_ATTEMPTS):
        if attempt % _ATTEMPTS_A_BLOCK == 0:
            ((_, block),) = draft.random.choices(_BLOCKS, [weight for weight, _ in _BLOCKS])
        with contextlib.suppress(Unsuitable, ValidationError):
            if draft.size_class.holds(result := block(draft, DType[element.upper()])):
                draft.pool.append(_followed(draft, result))
                return True
        draft.pool.clear()
    return False


def _followed(draft: Draft, x: Tensor) -> Tensor:
    """Often with what compilers fuse into a layer."""
    step, kinds = draft.pick((arithmetic.activation, arithmetic.ACTIVATIONS), (arithmetic.with_constants, "ADD SELECT"))
    try:
        result: Tensor = step(draft, draft.pick(*kinds.split()), x) if draft.chance(0.5) else x
    except (Unsuitable, ValidationError):
        return x
    return result


def _input(draft: Draft, dtype: DType, shape: Shape, least: int = 1) -> Tensor:
    if not least <= math.prod(shape) <= draft.size_class.most_elements // 2:
        raise Unsuitable
    draft.pool.append(draft.fresh(dtype, shape, 1))
    return draft.pool[-1]


def image(draft: Draft, dtype: DType, channels: int = 0) -> Tensor:
    sides = _USUAL_SIDES if draft.chance(0.6) else _USUAL_SIDES + 2 * _AWKWARD_SIDES
    height = draft.pick(*sides)
    width = height if draft.chance(0.6) else draft.pick(*sides)
    shape = (draft.pick(1, 1, 1, 1, 2, 3), height, width, channels or draft.channels())
    return _input(draft, dtype, shape, _LEAST_ELEMENTS)


def _tokens(draft: Draft, dtype: DType) -> Tensor:
    return _input(draft, dtype, (1, draft.pick(*_TOKENS), draft.pick(*_WIDTHS)))


def _convolved(draft: Draft, x: Tensor, side: int, stride: int = 1, channels: int = 0, kind: str = "CONV2D") -> Tensor:
    return windows.convolution(draft, kind, x, windows.window(draft, x.shape[1:3], side, stride, True), channels)


def _with_residual(draft: Draft, x: Tensor, y: Tensor) -> Tensor:
    if x.type_name != y.type_name:
        return y
    result: Tensor = draft.b.add(y, x) if x.dtype.is_float else arithmetic.quantized_pair(draft, "ADD", y, x)
    return result


def _convolution_3x3(draft: Draft, dtype: DType) -> Tensor:
    x = image(draft, dtype)
    return windows.convolution(draft, "CONV2D", x, windows.window(draft, x.shape[1:3], 3, 1, draft.chance(0.85)))


def _any_window(draft: Draft, dtype: DType) -> Tensor:
    kind = draft.pick("CONV2D", "CONV2D", "CONV2D", "DEPTHWISE_CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
    return windows.convolution(draft, kind, image(draft, dtype))


def _stem(draft: Draft, dtype: DType) -> Tensor:
    side = draft.pick(96, 127, 128, 160, 224)
    x = _input(draft, dtype, (1, side, side, draft.pick(1, 3, 3, 4)))
    y = _convolved(draft, x, draft.pick(3, 3, 5, 7), 2, draft.pick(8, 16, 24, 32, 64))
    return windows.pool(draft, "MAX_POOL2D", y) if draft.chance(0.5) else y


def _residual_block(draft: Draft, dtype: DType) -> Tensor:
    x = image(draft, dtype)
    return _with_residual(draft, x, _convolved(draft, _convolved(draft, x, draft.pick(1, 3)), 3, 1, x.shape[-1]))


def _inverted_residual(draft: Draft, dtype: DType) -> Tensor:
    x = image(draft, dtype, draft.pick(16, 24, 32, 40, 64, 96))
    wide = _convolved(draft, x, 1, 1, x.shape[-1] * draft.pick(3, 4, 6))
    if math.prod(wide.shape) > draft.size_class.most_elements:
        raise Unsuitable
    mixed = _convolved(draft, wide, draft.pick(3, 3, 5, 7), draft.pick(1, 1, 2), kind="DEPTHWISE_CONV2D")
    return _with_residual(draft, x, _convolved(draft, mixed, 1, 1, x.shape[-1]))


def _grouped_convolution(draft: Draft, dtype: DType) -> Tensor:
    groups, depth = draft.pick(2, 3, 4, 6, 8, 13, 16, 32), draft.pick(1, 2, 3, 4, 4, 8, 8, 16, 24, 32)
    x, parts = image(draft, dtype, groups * depth), []
    choices = draft.random.getstate()
    for group in range(groups):
        draft.random.setstate(choices)  # the groups have the same form, and other values
        part = draft.b.slice(x, (0, 0, 0, group * depth), (*x.shape[:3], depth))
        channels = draft.pick(depth, depth, depth, 2 * depth, 5)
        parts.append(_convolved(draft, part, draft.pick(1, 3, 3, 3, 5), draft.pick(1, 1, 2), channels))
    if len({part.type_name for part in parts}) > 1:
        raise Unsuitable
    result: Tensor = draft.b.concat(parts, 3)
    return draft.sized(result, *draft.size(parts[0]))


def _after_relu(draft: Draft, dtype: DType) -> Tensor:
    """The last layers of a network, or attention's weights and values, whose zeros can be skipped."""
    if dtype is not DType.INT8:
        raise Unsuitable
    if draft.chance(0.35):
        heads, length = draft.pick(1, 3), draft.pick(256, 258, 500, 777, 1024)
        weights = draft.rectified(_input(draft, dtype, (heads, draft.pick(*_TOKENS[:-4]), length)))
        values = draft.fresh(dtype, (heads, length, draft.pick(26, 32, 64, 128)), 1)
        return windows.matrix_product(draft, "MATMUL", weights, values.shape[-1], values)
    shape = (draft.pick(1, 1, 2), *(draft.pick(6, 7, 7, 13, 14, 19) for _ in range(2)), draft.pick(*_WIDTHS[1:11]))
    x = draft.rectified(_input(draft, dtype, shape))
    return _convolved(draft, x, draft.pick(1, 3, 3), draft.pick(1, 1, 2), draft.pick(128, 256, 384, 512))


def _linear(draft: Draft, dtype: DType) -> Tensor:
    return windows.matrix_product(draft, draft.pick("MATMUL", "MATMUL_T"), _tokens(draft, dtype), draft.pick(*_WIDTHS))


def _pointwise(draft: Draft, dtype: DType) -> Tensor:
    """ExecuTorch writes a linear layer so."""
    x = _input(draft, dtype, (draft.pick(*_TOKENS), 1, 1, draft.pick(*_WIDTHS)))
    return _convolved(draft, x, 1, 1, draft.pick(*_WIDTHS))


def _by_rows(draft: Draft, x: Tensor) -> Tensor:
    """As a quantised softmax or layer norm: each row less one value of its own, a table, and a factor from its sum."""
    if x.dtype is not DType.INT8 or draft.chance(0.3):
        return _followed(draft, x)
    b, axis = draft.b, len(x.shape) - 1

    def wide(y: Tensor, scale: float = 1) -> Tensor:
        result: Tensor = b.rescale(y, scale=scale, out="int32", input_zp=draft.between(-128, 127))
        return result

    def narrow(y: Tensor, usual: float) -> Tensor:
        result: Tensor = b.rescale(y, scale=draft.random.uniform(30, 120) / usual, output_zp=draft.between(-128, 127))
        return result

    def total(y: Tensor) -> Tensor:
        return narrow(b.reduce_sum(wide(y), axis), 100 * y.shape[axis])

    level = b.reduce_max(x, axis) if draft.chance(0.5) else total(x)
    x = narrow(b.sub(wide(x, 2**19), wide(level, draft.random.uniform(0.1, 1) * 2**19)), 100 << 19)
    x = arithmetic.table(draft, "TABLE", x) if draft.chance(0.6) else x
    return narrow(b.mul(wide(x), wide(arithmetic.table(draft, "TABLE", total(x)))), 10_000)


def _quantized_rows(draft: Draft, dtype: DType) -> Tensor:
    if dtype is not DType.INT8:
        raise Unsuitable
    return _by_rows(draft, _tokens(draft, dtype))


def _feed_forward(draft: Draft, dtype: DType) -> Tensor:
    x = _tokens(draft, dtype)
    normal = arithmetic.normalize(draft, "layer_norm", x) if dtype.is_float else _by_rows(draft, x)
    hidden = _followed(draft, windows.matrix_product(draft, "MATMUL", normal, draft.pick(*_WIDTHS)))
    return _with_residual(draft, x, windows.matrix_product(draft, "MATMUL", hidden, x.shape[-1]))


def _attention(draft: Draft, dtype: DType) -> Tensor:
    heads, length, depth = draft.pick(2, 3, 6, 12), draft.pick(*_TOKENS[-8:]), draft.pick(26, 32, 64, 80)
    rows = draft.pick(1, length, length)
    queries = draft.b.transpose(_input(draft, dtype, (rows, heads, depth)), (1, 0, 2))
    keys, values = (draft.fresh(dtype, (length, heads, depth), 1, depth**-0.5) for _ in range(2))
    scores = windows.matrix_product(draft, "MATMUL", queries, length, draft.b.transpose(keys, (1, 2, 0)))
    if math.prod(scores.shape) > draft.size_class.most_elements // 2:
        raise Unsuitable
    weights = arithmetic.normalize(draft, "softmax", scores) if dtype.is_float else _by_rows(draft, scores)
    weights = draft.b.cast(weights, dtype) if dtype.is_float and weights.dtype is not dtype else weights
    return windows.matrix_product(draft, "MATMUL", weights, depth, draft.b.transpose(values, (1, 0, 2)))


def _without_weights(draft: Draft, dtype: DType) -> Tensor:
    step, kinds = draft.pick(
        (windows.pool, "AVG_POOL2D MAX_POOL2D"),
        (windows.resize, "RESIZE"),
        (movement.layout, "TRANSPOSE TRANSPOSE PAD SLICE"),
        (arithmetic.reduce, "REDUCE_SUM REDUCE_MAX ARGMAX"),
        (arithmetic.normalize, "softmax layer_norm") if dtype.is_float else (arithmetic.quantized_pair, "ADD MUL"),
    )
    result: Tensor = step(draft, draft.pick(*kinds.split()), draft.pick(image, image, _tokens)(draft, dtype))
    return result


def _long_reduction(draft: Draft, dtype: DType) -> Tensor:
    sides = [draft.pick(1, 2, 3, 4), draft.pick(1 << 18, 270_000, 280_001)]
    draft.random.shuffle(sides)
    draft.pool.append(draft.fresh(dtype, tuple(sides), 1))
    return arithmetic.reduce(draft, draft.pick("REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN"), draft.pool[-1])


_BLOCKS: list[tuple[float, Callable[[Draft, DType], Tensor]]] = [
    (7, _convolution_3x3),
    (4, _any_window),
    (1, _stem),
    (1.5, _residual_block),
    (1.5, _inverted_residual),
    (1.5, _after_relu),
    (1, _grouped_convolution),
    (2, _linear),
    (1, _pointwise),
    (1, _feed_forward),
    (1, _attention),
    (1, _quantized_rows),
    (2, _without_weights),
    (0.2, _long_reduction),
]
