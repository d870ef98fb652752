"""All that is decided about a kernel that the matrix template runs."""

from __future__ import annotations

import math

import numpy as np

from tosa_core.ir import POSITIONS, Compilation, FastPath, Kernel, MatrixProduct, constant, in_order, is_reduction
from tosa_core.transforms.tables import row_lookup
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.epilogues import starting_values
from tosa_jit_backend.schedule.narrowing import in_pack_order
from tosa_jit_backend.schedule.products.choice import paths_of
from tosa_jit_backend.schedule.products.crossing import column_terms
from tosa_jit_backend.schedule.products.packing import pack
from tosa_jit_backend.schedule.products.sparsity import MOST_BLOCK_ROWS
from tosa_jit_backend.schedule.products.tiling import STREAMED_BYTES, Tiling
from tosa_jit_backend.target import BF16, Machine

L1_BYTES, L2_BYTES = 24 << 10, 256 << 10  # what a loop may count on keeping in each cache
ROWS_WORTH = 8  # in columns, when threads choose which to divide
SHORT_EPILOGUE_NODES, LONG_EPILOGUE_NODES = 8, 24  # the first has room for a float bias and residual
THIN_DEPTH_STEPS = 96


class ProductSchedule:
    """`packers` are the kernels that must run first, to fill `packed`. The sums start as `start` and end as `sum`."""

    def __init__(self, kernel: Kernel, tiling: Tiling, machine: Machine, compilation: Compilation) -> None:
        can_reorder = machine.is_x86 and tiling.vectors % 2 == 0 and tiling.dot.accumulator == "i32"
        reordered = in_pack_order(kernel, tiling.lanes, True, compilation) if can_reorder else None
        self.kernel, self.is_pack_ordered = reordered or kernel, reordered is not None
        product = MatrixProduct.of(self.kernel) or tiling.product
        self.tiling = tiling._replace(product=product)
        # Vectors that are narrowed together share their packing instructions, and a table's permutations.
        packs = machine.is_x86 and tiling.dot.accumulator == "i32" and any(n.op == "narrow" for n in kernel.nodes())
        most, is_full = machine.registers // 8 if packs else 1, kernel.shape[-1] >= tiling.width
        is_uneven = tiling.vectors % most > 0 or not is_full
        self.joins_rows = is_uneven and _can_join(kernel) and compilation.takes(FastPath.JOINED_EPILOGUE)
        self.vectors_together = most if self.joins_rows else math.gcd(tiling.vectors, most) if is_full else 1
        self.sides = [kernel.shape[axis] for axis in product.row_axes] or [1]
        *outer, last = [math.prod(self.sides)] if tiling.scattered else self.sides
        self.tile_counts = [*outer, steps(last, tiling.rows)]
        self.packed, self.packers = pack(self.kernel, self.tiling)
        # Small groups of a convolution share their cache lines, so all of them take a block of rows in turn.
        has_groups = product.batch_axes == (tiling.rank - 2,) and tiling.rank > 3
        self.has_small_groups = has_groups and self.packed.buffer.nbytes <= L2_BYTES
        self.block_tiles = self._tiles_in_block(math.prod(self.tile_counts), compilation.options.threads)
        self.sum, self.start = starting_values(self.kernel, only_constants=tiling.crossed)
        self.uncrossed_start = self.start
        if tiling.crossed:
            start = 0 if self.start is None else self.start.values().astype(np.int32)
            self.start = constant(start - column_terms(product.right, len(kernel.shape)), kernel.shape)
        # An epilogue that is written out for each of a tile's registers saves a trip through memory, and takes longer
        # to compile. A long one pays only where the sums are quick and its constants find spare registers.
        pays = machine.registers > 16 and tiling.depth_steps <= THIN_DEPTH_STEPS
        is_unrolled = compilation.takes(FastPath.UNROLLED_EPILOGUE, pays)
        self.most_unrolled_nodes = LONG_EPILOGUE_NODES if is_unrolled else SHORT_EPILOGUE_NODES
        compilation.count(FastPath.MATRIX_TEMPLATE)
        compilation.count(FastPath.UNPACKED_OPERAND, tiling.is_unpacked)
        compilation.count(FastPath.SEVERAL_STREAMS, tiling.streams > 1)
        compilation.count(FastPath.SKIPPED_STEPS, tiling.skips_steps)
        compilation.count(FastPath.SPARSE_ROWS, tiling.sparsity is not None)
        compilation.count(FastPath.PARTIAL_SUMS, tiling.dot.parts > 1)
        compilation.count(FastPath.BF16_PRODUCT, tiling.dot.left == BF16)
        for path, is_used in paths_of(tiling).items():
            compilation.count(path, is_used)
        compilation.count(FastPath.WIDENED_PANELS, tiling.widens_panels)
        compilation.count(FastPath.NARROW_WEIGHTS, tiling.compression is not None)
        compilation.count(FastPath.ASSEMBLY_LOOP, tiling.is_in_assembly)

    def _tiles_in_block(self, tiles: int, threads: int) -> int:
        """Each panel of the right operand passes over a block of rows, which should stay in cache meanwhile."""
        tiling, left = self.tiling, self.tiling.product.left
        batches = math.prod(self.kernel.shape[axis] for axis in self.tiling.product.batch_axes)
        depth = tiling.depth_steps * tiling.dot.group
        if self.packed.buffer.nbytes // batches <= STREAMED_BYTES and not (tiling.widens_panels or tiling.sparsity):
            budget, row_bytes = L1_BYTES // 2, depth * left.buffer.dtype.itemsize + 2 * self.kernel.shape[-1]
        else:
            budget, row_bytes = (
                L2_BYTES,
                min(depth * left.buffer.dtype.itemsize, left.buffer.nbytes // math.prod(self.sides)),
            )
        rows = min(budget // max(row_bytes, 1), MOST_BLOCK_ROWS)
        if budget == L2_BYTES and rows < tiling.width:  # in so deep a product, rows are the cheaper to read again
            rows = MOST_BLOCK_ROWS
        blocks = steps(tiles, max(rows // tiling.rows, 1))
        # Threads that divide the rows keep what they wrote, but each reads all of the right operand.
        if (batches == 1 or self.has_small_groups) and math.prod(self.sides) * ROWS_WORTH >= self.kernel.shape[-1]:
            blocks += -blocks % threads
        return steps(tiles, blocks)


def _can_join(kernel: Kernel) -> bool:
    """Whether the epilogue can take vectors from several rows at once, and lanes that lie past a row's end."""
    nodes = [node for node in in_order(kernel.roots(), is_reduction) if node.view]
    for node in nodes:
        assert node.view is not None
        is_table = not any(node.view.strides) and not any(map(row_lookup, node.args))
        if node.view.buffer is POSITIONS or not (is_table if node.args else node.view.strides[-1] in (0, 1)):
            return False
    return not kernel.checks and all(s.view.strides[-1] == 1 and not s.target.args for s in kernel.stores)
