"""The kernels that a convolution becomes."""

from __future__ import annotations

import itertools
import math

from tosa_core.ir import Border, Buffer, Expr, Kernel, Kind, Store, View, load, remade
from tosa_core.plugin import Shape
from tosa_core.transforms.split_reductions import epilogue
from tosa_jit_backend.schedule.winograd.choice import Winograd
from tosa_jit_backend.schedule.winograd.operands import factor_type, operands, transformed_weights
from tosa_jit_backend.schedule.winograd.transforms import INT32_BOUNDS, Transform
from tosa_jit_backend.target import F32, I32, NumpyType

SHORT_EPILOGUE_NODES = 10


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

    *outer, step_y, step_x, _, _, _, _ = product.left.strides
    factors = temporary(factor_type(product), *grid, *points, channels)
    patches = product.left.strided(
        factors.shape, (*outer, step_y * down.outputs, step_x * across.outputs, step_y, step_x, 1)
    )
    first = _transformed(patches, down.before, across.before, factors, kernel)
    if not is_float:
        factors.buffer.bounds = min(s.value.lo for s in first.stores), max(s.value.hi for s in first.stores)
    products = temporary(F32 if is_float else I32, *grid, *points, columns)
    sums = temporary(products.buffer.dtype, *kernel.shape)

    # One product for each point, whose rows are the patches.
    ahead, patch_count, point_count = len(tiles), math.prod(grid[len(tiles) :]), math.prod(points)
    shape, by_point = (*tiles, point_count, patch_count, columns), [*range(ahead), ahead + 1, ahead]
    left = View.whole(factors.buffer, (*tiles, patch_count, point_count, channels))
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

    last = _transformed(products, down.after, across.after, by_patch(sums), kernel)
    finish = epilogue(kernel, {product.dot: total(load(sums))})
    ending = [last, finish]
    if len(finish.nodes()) <= SHORT_EPILOGUE_NODES and not finish.checks:
        ending = [_joined(last, finish.with_views(by_patch, by_patch(sums).shape))]
    return [first, Kernel(shape, [Store(load(place), dot)], [], kernel.operators, (channels,)), *ending]


def _at(patches: View, row: int, column: int) -> View:
    """One point of each patch of [*grid, row, column, channels]."""
    rank = len(patches.shape) - 3
    return patches.along(rank, row, 1).along(rank + 1, column, 1).permute([*range(rank), rank + 2])


def _transformed(source: View, down: Transform, across: Transform, result: View, convolution: Kernel) -> Kernel:
    """Both ways at once, since a trip through memory between them costs more than the registers that spill."""
    *_, height, width, _ = source.shape
    columns = [down([load(_at(source, y, x)) for y in range(height)]) for x in range(width)]
    rows = [across(list(row)) for row in zip(*columns, strict=True)]
    stores = [Store(load(_at(result, y, x)), value) for y, row in enumerate(rows) for x, value in enumerate(row)]
    return Kernel(stores[0].view.shape, stores, [], convolution.operators)


def _joined(transform: Kernel, finish: Kernel) -> Kernel:
    """The transform with a copy of the epilogue on each of its results, which saves their trip through memory."""
    stores = []
    for point, result in zip(itertools.product(*map(range, finish.shape[-3:-1])), transform.stores, strict=True):

        def change(node: Expr, args: tuple[Expr, ...], point: Shape = point, result: Store = result) -> Expr:
            view = node.view and _at(node.view, *point)
            return result.value if view == result.view else remade(node, args, view)

        stores += finish.rewritten(change).stores
    return Kernel(transform.shape, stores, [], finish.operators)
