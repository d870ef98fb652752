"""Kernels that reach every part of the templates, each with its inputs and what it must give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Buffer, Expr, Kernel, Kind, Store, View, ZeroPoints, apply, const, load, select
from tosa_core.plugin import Array, DType
from tosa_cupy_backend.multipliers import MAX_TILINGS
from tosa_cupy_backend.schedule.chain_layouts import BLOCKS

INT32_RANGE = (-(1 << 31), (1 << 31) - 1)
ROWS, COLUMNS = 150, 136  # more than any tile has, and a multiple of none
LARGE_SIDE = 264  # the same for int8's large tiles
# Elements of depth: enough to be split and for wgmma, in every tiling; then in smaller pieces; then unaligned.
DEPTHS = (*[1040] * MAX_TILINGS, 48, 72, 20, 21)


class Case(NamedTuple):
    kernel: Kernel
    inputs: dict[Buffer, Array]
    expected: Array
    before: tuple[Kernel, ...] = ()  # those that make its operands


def cases_of(family: str) -> list[Case]:
    random = np.random.default_rng(0)
    if family == "chain":
        return [_chain(random) for _ in BLOCKS]
    if not family.startswith("product_"):
        return list(_rows(random) if family == "rows" else _elements(random))
    cases = [_product(DType[family.removeprefix("product_").upper()], depth, random) for depth in DEPTHS]
    if family == "product_int8":
        cases += [_product(DType.INT8, depth, random, ZeroPoints(-128, 7)) for depth in (DEPTHS[0], DEPTHS[-1])]
        cases.append(_product(DType.INT8, 100, random, by_columns=True))
    return cases


def _variable(array: Array) -> tuple[View, dict[Buffer, Array]]:
    buffer = Buffer(array.dtype, array.size)
    return View.whole(buffer, array.shape), {buffer: array.reshape(-1)}


def _case(value: Expr, inputs: dict[Buffer, Array], expected: Array, reduced: tuple[int, ...] = ()) -> Case:
    target = load(_variable(expected)[0])
    return Case(Kernel(expected.shape, [Store(target, value)], reduced=reduced), inputs, expected)


def _product(
    dtype: DType, depth: int, random: np.random.Generator, zeros: ZeroPoints | None = None, by_columns: bool = False
) -> Case:
    """Floats are small whole numbers, whose sums are exact in any order."""
    lo, hi = (-8, 8) if dtype.is_float else dtype.limits
    left: Array
    right: Array
    sides = (LARGE_SIDE, LARGE_SIDE) if dtype is DType.INT8 and depth == DEPTHS[0] else (ROWS, COLUMNS + 8 * by_columns)
    left, right = (random.integers(lo, hi, (count, depth), endpoint=True) for count in sides)
    narrow = dtype.is_float and dtype.bits == 16
    stored = (each.astype(dtype.numpy).view(np.uint16 if narrow else dtype.numpy) for each in (left, right))
    (rows, row_data), (columns, column_data) = map(_variable, stored)
    if by_columns:
        columns, column_data = _variable(right.T.astype(dtype.numpy, order="C"))
        columns = columns.permute([1, 0])
    shape = (*sides, depth)
    factors = load(rows.permute([0, None, 1]).broadcast(shape)), load(columns.broadcast(shape))
    if zeros:
        left, right, lo = left - zeros.left, right - zeros.right, lo - hi
    kind, reach = Kind.F32 if dtype.is_float else Kind.INT, lo * lo * depth
    dot = Expr("dot", factors, kind, (-reach, reach), dtype.label if narrow else zeros)
    expected = (left.astype(np.float64) @ right.T).astype(kind.dtype)
    return _case(dot, row_data | column_data, expected, (depth,))


def _chain(random: np.random.Generator) -> Case:
    """A product, a depthwise window on it, another product, and the sum of each row."""
    image, first, taps, second = (
        random.integers(-128, 128, shape, np.int8) for shape in ((20, 18, 32), (128, 32), (128, 3, 3), (264, 128))
    )
    source, inputs = _variable(image)
    values, kernels = image.astype(np.int64), []
    for weights, shift in ((first, 9), (taps, 8), (second, 10)):
        if weights is taps:
            height, width, channels = source.shape
            left = source.strided((height - 2, width - 2, channels, 3, 3), source.strides + source.strides[:2])
            sums = (left.array(values.reshape(-1)) * weights).sum((3, 4))
        else:
            left, sums = source.permute([0, 1, None, 2]).broadcast(source.shape[:2] + weights.shape), values @ weights.T
        dot = Expr("dot", (load(left), load(View.of_array(weights).broadcast(left.shape))), Kind.INT, INT32_RANGE)
        values = (sums >> shift).clip(-128, 127)
        kernels.append(_case((dot >> shift).max(-128).min(127), {}, values.astype(np.int8), left.shape[3:]).kernel)
        source = kernels[-1].stores[0].view
    total = Expr("reduce", (load(source),), Kind.INT, INT32_RANGE, "add")
    return _case(total, inputs, values.sum(2), source.shape[2:])._replace(before=tuple(kernels))


def _rows(random: np.random.Generator) -> Iterator[Case]:
    for width in (40, 250, 2048):
        values = random.integers(-1000, 1000, (9, width), np.int32)
        view, inputs = _variable(values)
        yield _case(Expr("reduce", (load(view),), Kind.INT, INT32_RANGE, "add"), inputs, values.sum(1), (width,))
    negated = -load(view).within(-1000, 1000)
    yield _case(Expr("reduce", (negated,), Kind.INT, INT32_RANGE, "max"), inputs, (-values).max(1), (width,))


def _elements(random: np.random.Generator) -> Iterator[Case]:
    integers = random.integers(*INT32_RANGE, 1024, np.int32)
    view, inputs = _variable(integers)
    for shift in (17, 45):
        scaled = apply("scale", load(view), const(1518500250), const(1 << shift - 1), const(shift))
        yield _case(scaled, inputs, integers.astype(np.int64) * 1518500250 + (1 << shift - 1) >> shift)
    halves = integers.view(np.int16) >> 7
    view, inputs = _variable(halves)
    yield _case(load(view).max(-128).min(127), inputs, halves.clip(-128, 127).astype(np.int8))
    taps = integers.view(np.int8).reshape(2, 4, 512)
    (left, first), (right, second) = map(_variable, taps)
    dot = Expr("dot", (load(left.permute([1, 0])), load(right.permute([1, 0]))), Kind.INT, INT32_RANGE)
    yield _case(dot, first | second, taps.prod(0).sum(0).astype(np.int32), (4,))
    floats = np.ldexp(random.standard_normal(1024), random.integers(-150, 10, 1024)).astype(np.float32)
    view, inputs = _variable(floats)
    yield _case(load(view) * 0.7 / 3, inputs, floats * np.float32(0.7) / np.float32(3))  # with subnormals
    yield _case(apply("from_half", apply("to_half", load(view))), inputs, floats.astype(np.float16).astype(np.float32))
    yield from _negations(random)


def _negations(random: np.random.Generator) -> Iterator[Case]:
    """Some versions of NVRTC lose a negation that leads into two minima or maxima."""
    a, b, c = arrays = random.integers(-1000, 1000, (3, 256), np.int32)
    views, data = zip(*map(_variable, arrays), strict=True)
    x, y, z = (load(view).within(-1000, 1000) for view in views)
    inputs = data[0] | data[1] | data[2]
    yield _case(x.max(-x).max(y), inputs, np.maximum(abs(a), b))
    lesser = select(x < y * -4, x, y * -4)
    yield _case(select(lesser < z, lesser, z), inputs, np.minimum(np.minimum(a, b * -4), c))
