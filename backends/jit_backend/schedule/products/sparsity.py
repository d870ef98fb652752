"""Leaves out the products with the zeros that a ReLU makes. Deep in a network they are most of the work.

Each row's channels are cut into segments, and each segment's values that are not zero are listed with their channels.
The weights for one segment are laid out channel by channel in the first cache. A row then takes its list four entries
at a time, and interleaves their weights for the dot instruction. That takes twice as long as a step of a dense tile, so
each block of rows counts its entries, and runs as usual if they are too many.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosa_core.ir import POSITIONS, Compilation, FastPath, MatrixProduct, View
from tosa_core.plugin import Array
from tosa_jit_backend.target import U8, Machine

GROUP = 4  # terms of a dot instruction, and so vectors of sums for one vector of weights
LONGEST_SEGMENT = 256  # a channel's number is a byte
LONGEST_SPAN = 1 << 21  # of the left operand, that one block lists
MOST_BLOCK_ROWS = 256
DENSE_SHARE = 0.95  # of the steps, that dense tiles take once they have skipped the padding
LEAST_WEIGHTS, LEAST_ROWS, LEAST_SEGMENT = 1 << 18, 32, 128
LEAST_USES = 1024  # to repay lists that take a table to make
# In steps of a dense row: four entries, a row's visit to a segment, and laying out four channels of weights.
ENTRIES_COST, VISIT_COST, LAYOUT_COST = 2, 6, 2


class Sparsity(NamedTuple):
    segment: int  # in channels
    vectors: int  # of sums, that a row has at a time. They may belong to several panels.

    @staticmethod
    def of(product: MatrixProduct, machine: Machine, compilation: Compilation) -> Sparsity | None:
        left, size, rank = product.left, machine.vector_bytes, len(product.row_axes) + 1
        if product.right.buffer.data is None or product.batch_axes or left.buffer.dtype != U8:
            return None
        rows, columns = math.prod(left.shape[: rank - 1]), left.shape[rank - 1]
        common = math.gcd(left.shape[-1], *left.strides[:-1])
        segment = max((each for each in range(size, LONGEST_SEGMENT + 1, size) if common % each == 0), default=0)
        # Two vectors of weights share the work for each entry, unless that leaves threads without columns.
        pairs, odd = divmod(columns, 2 * size)
        is_wide = not odd and max(pairs, pairs * rows // LEAST_ROWS // 2) >= compilation.options.threads
        is_large = product.right.compact().size > LEAST_WEIGHTS and rows >= LEAST_ROWS and segment >= LEAST_SEGMENT
        uses = columns * math.prod(left.shape[rank:]) // max(common, 1)  # roughly, of each element that is listed
        pays = left.buffer.rectified and is_wide and is_large and (machine.compresses_bytes or uses >= LEAST_USES)
        if not segment or columns % size or not compilation.wants(FastPath.SPARSE_ROWS, pays):
            return None
        is_in_order = min(left.strides) >= 0 and (np.diff(_row_offsets(product)) >= 0).all()
        is_near = is_in_order and span(product, MOST_BLOCK_ROWS) <= LONGEST_SPAN
        return Sparsity(segment, GROUP * (1 + is_wide)) if is_near else None

    def most_groups(self, rows: int, depth: int) -> int:
        """The most groups of entries in an average row, with which a block is still quicker than in dense tiles."""
        dense = depth // GROUP * (DENSE_SHARE - LAYOUT_COST / rows)
        return int(dense - depth // self.segment * VISIT_COST) // ENTRIES_COST


def span(product: MatrixProduct, rows: int) -> int:
    """The most elements from the start of a row to the end of the last of so many that follow one another."""
    left, offsets = product.left, _row_offsets(product)
    later = offsets[min(rows, len(offsets)) - 1 :]
    first, last = left.permute(range(len(product.row_axes) + 1, len(left.shape))).extent
    return int((later - offsets[: len(later)]).max()) + last - first + 1


def _row_offsets(product: MatrixProduct) -> Array:
    rows = product.left.permute(product.row_axes)
    return View(POSITIONS, rows.shape, rows.strides).array().reshape(-1)
