"""Lays a matrix product's right operand out in the order in which its tiles read it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tosa_core.host.aligned import SLACK, aligned_zeros
from tosa_core.ir import Border, Buffer, Expr, Kernel, Store, View, load, remade
from tosa_core.plugin import Array
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.tiling import Tiling


def pack(kernel: Kernel, tiling: Tiling) -> tuple[View, list[Kernel]]:
    """The operand as [*batch, panels, *depth, width, group], and the kernels that fill that unless it is constant.

    The last panel overlaps the one before. What a group has past the end of the depth is zero.
    """
    product, group = tiling.product, tiling.dot.group
    right = tiling.operands[1]
    right = right.permute([*product.batch_axes, *range(tiling.rank - 1, len(right.shape))])
    batch = len(product.batch_axes)
    columns, run = right.shape[batch], right.shape[-1]
    if tiling.is_unpacked:
        panels = right.split(batch, columns // tiling.width, tiling.width)
        return panels.permute([*range(batch + 1), *range(batch + 2, len(panels.shape)), batch + 1, None]), []
    used = min(columns, tiling.width)
    dtype = tiling.stored_type
    shape = (*right.shape[:batch], steps(columns, used), *tiling.depth, tiling.width, group)
    buffer = Buffer(dtype, math.prod(shape))
    packed = View.whole(buffer, shape)
    last = len(shape) - 1
    places = packed.permute([*range(batch + 1), last - 1, *range(batch + 1, last - 1), last]).along(batch + 1, 0, used)
    copies = list(_copies(right, places, batch))
    if right.buffer.data is not None:
        buffer.data = aligned_zeros(buffer.nbytes + SLACK)[: buffer.nbytes].view(dtype)
        for place, source in copies:
            _copy_groups(place.array(), source.array())
        return tiling.compression.compressed(packed, tiling.lanes) if tiling.compression else packed, []
    if run % group or used < tiling.width:
        buffer.border = Border(bytes(dtype.itemsize), shape, ((used, run),))
    stores = (Store(load(place), load(source)) for place, source in copies)
    return packed, [Kernel(store.view.shape, [store], [], kernel.operators).merged() for store in stores]


def _copy_groups(place: Array, source: Array) -> None:
    """NumPy is slow over a short last axis, so where it can, each group moves as one word."""
    size = place.shape[-1] * place.itemsize
    if place.shape[-1] > 1 and size in (2, 4) and source.strides[-1] == source.itemsize:
        converted = source.astype(place.dtype, copy=False)
        if converted.strides[-1] == place.itemsize:
            place, source = place.view(f"i{size}"), converted.view(f"i{size}")
    place[...] = source


def _copies(right: View, places: View, batch: int) -> Iterator[tuple[View, View]]:
    """Matching pieces of [*batch, panels, columns, *depth, group] and of the operand [*batch, columns, *depth]."""
    columns, run, depth_axis = right.shape[batch], right.shape[-1], len(right.shape) - 1
    used, group = places.shape[batch + 1], places.shape[-1]
    for panel, panels, column in ((0, columns // used, 0), (columns // used, min(columns % used, 1), columns - used)):
        for first, groups, size in ((0, run // group, group), (run // group, 1, run % group)):
            if panels * groups * size:
                source = right.along(depth_axis, first * group, groups * size).split(depth_axis, groups, size)
                place = places.along(batch, panel, panels).along(depth_axis + 1, first, groups)
                yield (
                    place.along(depth_axis + 2, 0, size),
                    source.along(batch, column, panels * used).split(batch, panels, used),
                )


def reading_packed(kernel: Kernel, packed: View) -> Kernel:
    """The kernel as the program must have it. Its left operand stays, even if it is the same node as the right."""

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op == "dot":
            args = args[0], Expr("packed", (), args[1].kind, (args[1].lo, args[1].hi), view=packed)
        return remade(node, args, node.view)

    return kernel.rewritten(change)
