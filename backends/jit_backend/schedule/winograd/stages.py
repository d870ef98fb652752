"""The kernels that a convolution becomes."""

from __future__ import annotations

import math
from collections.abc import Callable

from tosa_core.ir import Border, Buffer, Expr, Kernel, Kind, Store, View, load, remade
from tosa_core.plugin import Shape
from tosa_core.transforms.split_reductions import epilogue
from tosa_jit_backend.schedule.winograd.choice import Winograd
from tosa_jit_backend.schedule.winograd.operands import factor_type, operands, transformed_weights
from tosa_jit_backend.schedule.winograd.transforms import INT32_BOUNDS, Line
from tosa_jit_backend.target import F32, I32, NumpyType

SHORT_EPILOGUE_NODES = 14


def enlarged(winograd: Winograd, kernel: Kernel) -> tuple[Kernel, Kernel, Kernel]:
    """A copy of the input with zeros after it, the convolution of that in whole tiles, and the epilogue."""
    product, rank = operands(kernel), len(winograd.shape)
    assert product is not None
    left, dot, (factor, weight) = product.left, product.dot, product.dot.args
    real, room = ((*s[:-3], s[-3] + 2, s[-2] + 2, left.shape[-1]) for s in (kernel.shape, winograd.shape))
    pads = tuple((0, whole - side) for whole, side in zip(room, real, strict=True))
    dtype, origin = left.buffer.dtype, [0] * rank
    bounds = None if dot.kind.is_float else (min(factor.lo, 0), max(factor.hi, 0))
    border = Border(bytes(dtype.itemsize), room, pads)
    padded = View.whole(Buffer(dtype, math.prod(room), bounds, border=border), room)
    copy = Store(load(padded.slice(origin, real)), load(left.strided(real, (*left.strides[: rank - 1], 1))))

    shape = winograd.shape + left.shape[rank:]
    windows = padded.strided(shape, (*padded.strides[:-1], 0, *padded.strides[-3:]))
    factors = (
        Expr("load", (), factor.kind, bounds or (0, 1), view=windows),
        remade(weight, (), product.right._replace(shape=shape)),
    )
    sums = View.whole(Buffer(F32 if dot.kind.is_float else I32, math.prod(winograd.shape)), winograd.shape)
    convolution = Store(load(sums), Expr("dot", factors, dot.kind, (dot.lo, dot.hi)))
    return (
        Kernel(real, [copy], [], kernel.operators).merged(),
        Kernel(winograd.shape, [convolution], [], kernel.operators, left.shape[rank:]),
        epilogue(kernel, {dot: load(sums.slice(origin, kernel.shape)).within(dot.lo, dot.hi)}).merged(),
    )


def stages(winograd: Winograd, kernel: Kernel, tiles: Shape = ()) -> list[Kernel]:
    """Kernels that do its work in turn, each through one new buffer. All keep its first axes, the `tiles`."""
    product = operands(kernel)
    assert product is not None
    down, across = winograd.down, winograd.across
    *batch, height, width, columns = kernel.shape
    grid, channels = (*batch, height // down.outputs, width // across.outputs), product.left.shape[-1]
    points, rank = (down.outputs + 2, across.outputs + 2), len(grid)
    is_float = product.dot.kind.is_float

    def temporary(dtype: NumpyType, *shape: int) -> View:
        return View.whole(Buffer(dtype, math.prod(shape)), shape)

    def transformed(source: View, axis: int, transform: Callable[[Line], Line], result: View) -> Kernel:
        """Along one axis at a time, which needs few registers and little code."""
        others = [each for each in range(len(source.shape)) if each != axis]
        line = transform([load(source.along(axis, at, 1).permute(others)) for at in range(source.shape[axis])])
        stores = [Store(load(result.along(axis, at, 1).permute(others)), value) for at, value in enumerate(line)]
        return Kernel(stores[0].view.shape, stores, [], kernel.operators)

    def holding(view: View, writer: Kernel) -> View:
        if not is_float:
            view.buffer.bounds = min(s.value.lo for s in writer.stores), max(s.value.hi for s in writer.stores)
        return view

    *outer, step_y, step_x, _, _, _, _ = product.left.strides
    strips_shape, dtype = (*grid[:-1], points[0], width + 2, channels), factor_type(product)
    source = product.left.strided(strips_shape, (*outer, step_y * down.outputs, step_y, step_x, 1))
    strips, factors = temporary(dtype, *strips_shape), temporary(dtype, *grid, *points, channels)
    first = transformed(source, rank - 1, down.before, strips)
    *outer, step_y, step_x, step = holding(strips, first).strides
    patches = strips.strided(factors.shape, (*outer, step_x * across.outputs, step_y, step_x, step))
    second = transformed(patches, rank + 1, across.before, factors)

    products = temporary(F32 if is_float else I32, *grid, *points, columns)
    halfway = temporary(products.buffer.dtype, *grid, down.outputs, points[1], columns)
    sums = temporary(products.buffer.dtype, *kernel.shape)

    # One product for each point, whose rows are the patches.
    ahead, patch_count, point_count = len(tiles), math.prod(grid[len(tiles) :]), math.prod(points)
    shape, by_point = (*tiles, point_count, patch_count, columns), [*range(ahead), ahead + 1, ahead]
    left = View.whole(holding(factors, second).buffer, (*tiles, patch_count, point_count, channels))
    left = left.permute([*by_point, None, ahead + 2])
    right = View.of_array(transformed_weights(product, down, across)).permute([0, None, 1, 2])
    loads = (
        Expr("load", (), Kind.of(v.buffer.dtype), v.buffer.bounds or (0, 1), view=v.broadcast((*shape, channels)))
        for v in (left, right)
    )
    dot = Expr("dot", tuple(loads), product.dot.kind, INT32_BOUNDS)
    place = View.whole(products.buffer, (*tiles, patch_count, point_count, columns)).permute([*by_point, ahead + 2])

    def total(value: Expr) -> Expr:
        if is_float:
            return value
        divisor = down.divisor * across.divisor
        twos = (divisor & -divisor).bit_length() - 1
        inverse = pow(divisor >> twos, -1, 1 << 32)  # multiplying by it divides exactly
        inverse -= (inverse >> 31) << 32
        return ((value * inverse).within(*INT32_BOUNDS) >> twos).within(product.dot.lo, product.dot.hi)

    def by_patch(view: View) -> View:
        """As [*grid, row, column, columns]."""
        cut = view.split(rank - 1, grid[-1], across.outputs).split(rank - 2, grid[-2], down.outputs)
        return cut.permute([*range(rank - 1), rank, rank - 1, rank + 1, rank + 2])

    last, finish = (
        transformed(halfway, rank + 1, across.after, by_patch(sums)),
        epilogue(kernel, {product.dot: total(load(sums))}),
    )
    ending = [last, finish]
    if len(finish.nodes()) <= SHORT_EPILOGUE_NODES and not finish.checks:
        ending = [_joined(last, finish.with_views(by_patch, by_patch(sums).shape))]
    return [
        first,
        second,
        Kernel(shape, [Store(load(place), dot)], [], kernel.operators, (channels,)),
        transformed(products, rank, down.after, halfway),
        *ending,
    ]


def _joined(transform: Kernel, finish: Kernel) -> Kernel:
    """The transform with a copy of the epilogue on each of its results, which saves their trip through memory."""
    axis, stores = len(finish.shape) - 2, []
    for at, result in enumerate(transform.stores):

        def change(node: Expr, args: tuple[Expr, ...], at: int = at, result: Store = result) -> Expr:
            view = node.view and node.view.along(axis, at, 1).permute([*range(axis), axis + 1])
            return result.value if view == result.view else remade(node, args, view)

        stores += finish.rewritten(change).stores
    return Kernel(transform.shape, stores, [], finish.operators)
