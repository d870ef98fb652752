"""How a matrix product is cut into register tiles."""

from __future__ import annotations

import math
from typing import NamedTuple

from tosa_core.ir import MatrixProduct, View
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.compression import Compression
from tosa_jit_backend.schedule.products.crossing import in_halves
from tosa_jit_backend.schedule.products.padding import Padding
from tosa_jit_backend.schedule.products.sparsity import Sparsity
from tosa_jit_backend.target import DotInstruction, NumpyType

# With so few rows a product waits for memory, so narrow weights are better widened as they are loaded.
FEW_ROWS = 3
STEPS_A_MASK = 64  # that a tile looks at together, to find those that it can skip
LARGE_PANEL = 1 << 18  # bytes
# A larger right operand is likely to come from beyond the second cache, so it is read once and prefetched meanwhile.
STREAMED_BYTES = 1 << 16


class Tiling(NamedTuple):
    product: MatrixProduct
    dot: DotInstruction
    lanes: int  # of one accumulator
    rows: int = 1
    vectors: int = 1
    scattered: bool = False  # whether a tile's rows run on across the row axes, or keep to the last
    crossed: bool = False  # whether it uses the inner product of crossing.py
    shared_taps: int = 1  # how many taps along a row of the image share each load of a pixel
    widens_panels: bool = False  # whether 8-bit weights stay so in memory, and each panel is widened as it is used
    compression: Compression | None = None  # of the weights, which each step then expands
    padding: Padding | None = None  # if its products with the padding are left out
    is_unpacked: bool = False  # whether the steps read a computed right operand where it lies
    streams: int = 1  # how many panels, far apart in memory, a tile takes together
    skips_steps: bool = False  # whether a tile leaves out the steps at which all its rows are zero
    sparsity: Sparsity | None = None  # if a block that is mostly zeros goes row by row, and not in tiles

    @property
    def real_pixels(self) -> range:
        """Of those that a tile's shared taps read. They differ between tiles, unless each is a whole row."""
        is_row = self.shared_taps > 1 and self.rows == self.product.left.shape[self.rank - 2]
        return self.padding.columns if self.padding and is_row else range(self.rows + self.shared_taps)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def has_few_rows(self) -> bool:
        return math.prod(self.product.left.shape[axis] for axis in self.product.row_axes) <= FEW_ROWS

    @property
    def can_widen(self) -> bool:
        right = self.product.right
        is_narrow = (
            right.buffer.data is not None and right.buffer.dtype.itemsize < self.dot.right.itemsize == self.dot.group
        )
        fits = self.depth_steps * self.width * 4 <= LARGE_PANEL
        return is_narrow and fits and not self.has_few_rows

    @property
    def stored_type(self) -> NumpyType:
        """Of the packed right operand."""
        return self.product.right.buffer.dtype if self.has_few_rows or self.widens_panels else self.dot.right

    @property
    def is_in_assembly(self) -> bool:
        is_ready = (self.widens_panels or self.stored_type == self.dot.right) and self.streams == 1
        return self.dot.mnemonic is not None and (self.rows > 1 or self.crossed) and is_ready and not self.compression

    @property
    def rank(self) -> int:
        return len(self.product.batch_axes) + len(self.product.row_axes) + 1

    @property
    def operands(self) -> tuple[View, View]:
        """With their reduced axes as the steps take them."""
        left, right = self.product.left, self.product.right
        return (in_halves(left), in_halves(right)) if self.crossed else (left, right)

    @property
    def depth(self) -> tuple[int, ...]:
        """Those axes, the last counted in groups."""
        *outer, run = self.operands[1].shape[self.rank :]
        return *outer, steps(run, self.dot.group)

    @property
    def depth_steps(self) -> int:
        return math.prod(self.depth)
