"""Finds the rows of a product that each block of a chain needs for its windows.

Those that two blocks' windows reach, the halo, are computed by both.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Kernel, View
from tosa_core.ir.views import merge_axes
from tosa_core.plugin import Array, Shape
from tosa_cupy_backend.schedule.matrix_operands import PIECE_BYTES, alignment

Axes = list[tuple[int, Shape]]  # each side with its stride


class Halo(NamedTuple):
    """Each block keeps a stretch of the product's result in shared memory, with any border, as memory would."""

    result: View
    blocks: Array  # for each: where its stretch starts in the buffer, and the product's first row and the one past
    size: int  # of the longest stretch, in bytes

    @property
    def most_rows(self) -> int:
        return int((self.blocks[:, 2] - self.blocks[:, 1]).max())

    @property
    def skips_rows(self) -> bool:
        """Whether the product has rows that no block computes, as before a crop or a wide stride."""
        rows = math.prod(self.result.shape[:-1])
        return bool((np.append(self.blocks[:, 1], rows) > np.append(0, self.blocks[:, 2])).any())


def can_feed(product: Kernel, windows: Kernel) -> bool:
    """Whether a product's one result is read only as windows, and both go through it in the order of memory."""
    result = product.stores[0].view if len(product.stores) == 1 else None
    if result is None or result.strides[-1] != 1 or alignment(result) < 4 or result.buffer.size >> 31:
        return False
    nodes = [node for node in windows.reads() if node.view and node.view.buffer is result.buffer]
    view, rank = nodes[0].view if nodes else None, len(windows.shape)
    if view is None or any(node.args or node.view != view for node in nodes) or len(view.shape) == rank:
        return False
    is_aligned = alignment(view.permute([*range(rank - 1), *range(rank, len(view.shape)), rank - 1])) >= 4
    if not (is_aligned and view.strides[rank - 1] == 1 and (result.is_whole or result.buffer.border)):
        return False
    return _ascends(_row_axes(result, len(result.shape)), result.shape[-1]) and _ascends(_row_axes(view, rank), 1)


def whole_lines(windows: Kernel, most_rows: int) -> int:
    """How many rows a block should take. Whole lines of an image have the smallest halo."""
    line = windows.shape[-2] if len(windows.shape) > 2 else 1
    return most_rows - most_rows % line if line <= most_rows else most_rows


def halo_of(product: Kernel, windows: Kernel, block_rows: int) -> Halo:
    result, rank, rows = product.stores[0].view, len(windows.shape), math.prod(windows.shape[:-1])
    view = next(node.view for node in windows.reads() if node.view and node.view.buffer is result.buffer)
    width, item, firsts = result.shape[-1], result.buffer.dtype.itemsize, np.arange(0, rows, block_rows)
    lowest, highest = view.permute(range(rank - 1, len(view.shape))).extent  # of the first row's windows
    starts = _offsets(_row_axes(view, rank), firsts) + lowest - (width - 1)
    ends = _offsets(_row_axes(view, rank), np.minimum(firsts + block_rows, rows) - 1) + highest + 1
    made = [_rows_before(_row_axes(result, len(result.shape)), each - result.offset) for each in (starts, ends)]
    starts -= starts % (PIECE_BYTES // item)
    size = int((ends + width - 1 - starts).max()) * item
    return Halo(result, np.stack([starts, *made], 1).astype(np.int32), size + -size % PIECE_BYTES)


def _row_axes(view: View, rank: int) -> Axes:
    return merge_axes(view.shape[: rank - 1], [view.strides])


def _ascends(axes: Axes, gap: int) -> bool:
    """Whether each row starts at least `gap` elements after the one before."""
    for side, (stride,) in reversed(axes):
        if stride < gap:
            return False
        gap += (side - 1) * stride
    return True


def _offsets(axes: Axes, rows: Array) -> Array:
    offsets = np.zeros_like(rows)
    for side, (stride,) in reversed(axes):
        rows, digit = np.divmod(rows, side)
        offsets += digit * stride
    return offsets


def _rows_before(axes: Axes, offsets: Array) -> Array:
    """How many rows start before each offset."""
    rows = np.zeros_like(offsets)
    for side, (stride,) in axes:
        digit = np.clip(offsets // stride, 0, side - 1)
        rows, offsets = rows * side + digit, offsets - digit * stride
    return np.asarray(rows + (offsets > 0))
