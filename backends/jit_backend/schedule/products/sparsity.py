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
from tosa_jit_backend.target import DotInstruction, Machine

GROUP = 4  # entries that a row takes at a time
FEWEST_VECTORS = 4  # of sums, which one vector of 8-bit weights has the columns for
SHORTEST_SEGMENT, LONGEST_SEGMENT = 128, 256  # in bytes of a column's weights; a channel's number must fit a byte
LONGEST_SPAN = 1 << 21  # of the left operand, that one block lists
MOST_BLOCK_ROWS = 256
DENSE_SHARE = 0.95  # of the steps, that dense tiles take once they have skipped the padding
LEAST_WEIGHTS, LEAST_ROWS = 1 << 18, 32
LEAST_CYCLES = 8  # to repay lists that take a table to make
# In steps of a dense row: four entries, a row's visit to a segment, and laying out four channels of weights.
ENTRIES_COST, VISIT_COST, LAYOUT_COST = 2, 6, 2


class Sparsity(NamedTuple):
    segment: int  # in channels
    vectors: int  # of sums, that a row has at a time. They may belong to several panels.

    @staticmethod
    def of(product: MatrixProduct, dot: DotInstruction, machine: Machine, compilation: Compilation) -> Sparsity | None:
        left, values, size, rank = product.left, product.dot.args[0], machine.vector_bytes, len(product.row_axes) + 1
        are_bytes = dot.accumulator == "i32" and size >= 32 and 0 <= values.lo <= values.hi <= 255
        if product.right.buffer.data is None or product.batch_axes or not are_bytes:
            return None
        rows, columns, item = math.prod(left.shape[: rank - 1]), left.shape[rank - 1], dot.left.itemsize
        common = math.gcd(left.shape[-1], *left.strides[:-1])
        # A crossed product's weights for the two halves of the depth lie in turn, so no segment may reach into both.
        part = common if dot.accumulates else math.gcd(common, left.shape[-1] // 2)
        segment = max((n for n in range(size, LONGEST_SEGMENT // item + 1, size) if part % n == 0), default=0)
        # Twice the columns share the work for each entry, unless that leaves threads without any.
        pairs, odd = divmod(columns, 2 * size)
        is_wide = not odd and max(pairs, pairs * rows // LEAST_ROWS // 2) >= compilation.options.threads
        is_large = product.right.compact().size > LEAST_WEIGHTS and rows >= LEAST_ROWS
        # Roughly, the cycles that dense tiles spend on each element that is listed.
        cycles = columns * math.prod(left.shape[rank:]) // max(common, 1) / machine.rate(dot)
        repays_lists = segment * item >= SHORTEST_SEGMENT and (machine.compresses_bytes or cycles >= LEAST_CYCLES)
        pays = left.buffer.rectified and is_wide and is_large and repays_lists
        if not segment or columns % size or not compilation.wants(FastPath.SPARSE_ROWS, pays):
            return None
        is_in_order = min(left.strides) >= 0 and (np.diff(_row_offsets(product)) >= 0).all()
        is_near = is_in_order and span(product, MOST_BLOCK_ROWS) <= LONGEST_SPAN
        return Sparsity(segment, FEWEST_VECTORS * (1 + is_wide)) if is_near else None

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
