"""Transposes through a small buffer, where rows lie so far apart that they would evict one another from the cache."""

from __future__ import annotations

import math

from tosa_core.ir import POSITIONS, Buffer, Compilation, FastPath, Kernel, Region, Store, View, load, remade
from tosa_core.transforms.tiling import tiled
from tosa_jit_backend.schedule.loops.transposes import crossing_operand
from tosa_jit_backend.target import CACHE_LINE

CONFLICTING_PITCH = 2048  # in bytes. Rows a multiple of this apart fall into one or two sets of the first cache.
LEAST_BYTES = 1 << 19
TILE_ROWS, TILE_ROW_BYTES = 128, 512


def staged_transpose(kernel: Kernel, compilation: Compilation) -> Region | None:
    """Each tile copies a patch of the operand, row by row, into rows with an odd pitch, and transposes that."""
    found = crossing_operand(kernel)
    if found is None or any(node.view and node.view.buffer is POSITIONS for node in kernel.nodes()):
        return None  # a tile knows where its operands are, but not its coordinates
    axis, source = found
    along, item, target = source.strides.index(1), source.buffer.dtype.itemsize, kernel.stores[0].view
    pitches = source.strides[axis] * item, target.strides[along] * target.buffer.dtype.itemsize
    rows, run = _divisor(kernel.shape[axis], TILE_ROWS), _divisor(kernel.shape[along], TILE_ROW_BYTES // item)
    conflicts = any(pitch % CONFLICTING_PITCH == 0 for pitch in pitches) and source.size * item >= LEAST_BYTES
    pays = conflicts and rows >= 16 and run * item >= 2 * CACHE_LINE
    if min(rows, run) == 1 or source.buffer.mutable or not compilation.takes(FastPath.STAGED_TRANSPOSE, pays):
        return None
    sides = tuple({axis: rows, along: run}.get(each, 1) for each in range(len(kernel.shape)))
    tiles, by_tile = tiled(kernel, sides)
    _, copy = tiled(Kernel(kernel.shape, [Store(load(target), load(source))]), sides)
    patch, pitch = copy.stores[0].value.view, (math.ceil(run * item / CACHE_LINE) | 1) * CACHE_LINE // item
    assert patch is not None
    strides = [{axis: pitch, along: 1}.get(each - len(tiles), 0) for each in range(len(patch.shape))]
    local = View(Buffer(source.buffer.dtype, rows * pitch, source.buffer.bounds), (), ()).strided(patch.shape, strides)
    order = [*range(len(tiles)), len(tiles) + axis, len(tiles) + along]
    fill = Store(load(local.permute(order)), load(patch.permute(order)))
    rest = by_tile.rewritten(
        lambda node, args: remade(node, args, local if node.op == "load" and node.view == patch else node.view)
    )
    return Region(tiles, [Kernel(fill.view.shape, [fill], [], kernel.operators), rest], {local.buffer})


def _divisor(side: int, most: int) -> int:
    return next(each for each in range(min(side, most), 0, -1) if side % each == 0)
