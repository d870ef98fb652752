"""Chooses the order in memory of computed operands, to suit the tensor cores."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import replace

from tosa_core.ir import Buffer, Compilation, Expr, FastPath, Kernel, Program, Store, View, load, remade
from tosa_cupy_backend.schedule.matrix_operands import as_matrices, can_transpose_tiles

# Each tile of rows would transpose the right operand again, so with more rows than this a copy is cheaper.
MAX_TRANSPOSING_ROWS = 512


def make_depths_contiguous(program: Program, compilation: Compilation) -> None:
    """Tensor cores read both operands along the depth. A computed right operand that lies the other way is written
    transposed by the map that makes it, if there is one, and is otherwise copied once. A product with few
    rows transposes its own tiles instead."""
    current = {kernel: [kernel] for kernel in program.kernels()}  # each ends with what the kernel has become
    users: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
    for kernel in current:
        for buffer in kernel.buffers():
            users[buffer].append(kernel)
    exposed = program.exposed()
    for kernel, steps in current.items():
        product = as_matrices(steps[-1], 1, compilation)
        if product is None or product.right.buffer.data is not None:
            continue
        right, buffer = product.right, product.right.buffer
        if right.strides[-1] == 1 or product.left.strides[-1] != 1:
            continue
        has_few_rows = math.prod(kernel.shape[axis] for axis in product.row_axes) <= MAX_TRANSPOSING_ROWS
        pays = has_few_rows and not compilation.forces(FastPath.TRANSPOSED_OPERAND)
        if can_transpose_tiles(kernel, product) and compilation.wants(FastPath.TRANSPOSED_TILES, pays):
            continue
        if not compilation.takes(FastPath.TRANSPOSED_OPERAND):
            continue
        source = right._replace(shape=right.compact().shape[: len(kernel.shape)] + kernel.reduced)
        copy = View.whole(Buffer(buffer.dtype, source.size, buffer.bounds), source.shape)
        order = source.memory_order()
        if source.permute(order).is_whole and not (buffer in exposed or buffer.mutable or buffer.border):
            sharing = [current[user] for user in users.pop(buffer, [])]  # each buffer gets one try
            moved = [
                new for each in sharing if len(each) == 1 and (new := _moved(each[0], buffer, copy.permute(order)))
            ]
            if sharing and len(moved) == len(sharing):
                for each, new in zip(sharing, moved, strict=True):
                    each[0] = new
                continue
        copier = Kernel(source.shape, [Store(load(copy), load(source))], operators=kernel.operators)
        steps[-1:] = copier.merged(), _with_right_operand(steps[-1], product.dot, copy.broadcast(right.shape))
    program.replace_kernels(current.__getitem__)


def _moved(kernel: Kernel, buffer: Buffer, place: View) -> Kernel | None:
    """The kernel with the buffer's elements kept at `place`, unless that would suit it badly."""
    writes = any(store.view.buffer is buffer for store in kernel.stores)
    factors = [arg.view for node in kernel.reductions() if node.op == "dot" for arg in node.args if arg.view]
    well_placed = [view for view in factors if view.strides[-1] == 1]
    gathered = [node.view for node in kernel.nodes() if node.op == "gather" and node.view]
    if (writes and kernel.reduced) or any(view.buffer is buffer for view in (*well_placed, *gathered)):
        return None
    if not writes:
        return kernel.reindexed(lambda view: place.through(view) if view.buffer is buffer else view)
    if len(kernel.stores) > 1 or not kernel.stores[0].view.is_whole:
        return None
    # The map's axes are cut wherever either order cuts them, and then follow the new order.
    cuts = {math.prod(shape[axis:]) for shape in (kernel.shape, place.shape) for axis in range(len(shape) + 1)}
    sides = tuple(larger // smaller for larger, smaller in itertools.pairwise(sorted(cuts, reverse=True)))
    target = place.reshape(sides) if math.prod(sides) == place.size else None
    if target is None:
        return None
    order = target.memory_order()

    def turned(view: View) -> View | None:
        cut = target if view.buffer is buffer else view.reshape(sides)
        return cut and cut.permute(order)

    moved = kernel.reindexed(turned)
    return moved and replace(moved, shape=target.permute(order).shape).merged()


def _with_right_operand(kernel: Kernel, dot: Expr, right: View) -> Kernel:
    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return remade(node, (args[0], remade(args[1], (), right)) if node is dot else args, node.view)

    return kernel.rewritten(change)
