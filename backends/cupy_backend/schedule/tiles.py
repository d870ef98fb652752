"""Chooses the tile of a product from its shape."""

from __future__ import annotations

import math
from typing import NamedTuple

from tosa_core.ir import Compilation, FastPath, Kernel, ZeroPoints
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.multipliers import LARGE_SHAPES, MMA
from tosa_cupy_backend.schedule.matrix_operands import PIECE_BYTES, Product

# A large tile has no other block beside it to hide its waits. With a fourth stage, it need not wait for its last step.
STAGES, LARGE_STAGES = 3, 4
MAX_SPLITS, MIN_SPLIT_STEPS = 16, 4
# An epilogue is unrolled over a thread's sums. This bounds its registers and the time to compile it.
MAX_UNROLLED_NODES = 3072
MAX_LARGE_TILE_NODES = 32
# Rough cycles: to wait for a step's copies, and to start and end a tile with no other block to fill the time.
STEP_LATENCY, LONE_TILE_CYCLES = 200, 1500


class Tiling(NamedTuple):
    """The arguments of `Tiling` in `cuda/templates/multipliers.cuh`, and how many blocks share a tile's depth."""

    warps_down: int
    warps_across: int
    down: int
    across: int
    step: int
    stages: int
    splits: int = 1

    @property
    def rows(self) -> int:
        return self.warps_down * self.down * 16

    @property
    def columns(self) -> int:
        return self.warps_across * self.across * 8

    @property
    def threads(self) -> int:
        return self.warps_down * self.warps_across * 32

    @property
    def is_large(self) -> bool:
        return self[:4] in LARGE_SHAPES

    def stage_bytes(self, product: Product) -> int:
        return (self.rows * (not product.left.is_held) + self.columns) * self.step

    def shared_bytes(self, product: Product, sweep: int = 1) -> int:
        """For a block that does `sweep` tiles in turn: its stages, and then the terms for zero points."""
        terms = 4 * (self.rows + self.columns) * isinstance(product.matrices.dot.param, ZeroPoints)
        return min(self.stages, sweep * self.steps(product)) * self.stage_bytes(product) + terms

    def tiles(self, product: Product) -> int:
        down, across = -(-math.prod(product.rows) // self.rows), -(-product.columns // self.columns)
        return math.prod(product.batches) * down * across

    def steps(self, product: Product) -> int:
        return -(-product.depth_bytes // (self.step * self.splits))

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.step}" + f"/{self.splits}" * (self.splits > 1)


def tilings(kernel: Kernel, product: Product, card: Card, compilation: Compilation) -> list[Tiling]:
    """Every tiling that suits, the likeliest to be fastest first. All give the same bits."""
    found = [Tiling(*shape, step_of(product), STAGES if card.has_mma else 2) for shape in product.multiplier.shapes]
    found = [_with_splits(each, product, card, compilation) for each in suitable(found, kernel, product, compilation)]
    is_forced = compilation.forces(FastPath.LARGE_TILES)
    return sorted(found, key=lambda tiling: (is_forced and not tiling.is_large, launch_cycles(tiling, product, card)))


def suitable(candidates: list[Tiling], kernel: Kernel, product: Product, compilation: Compilation) -> list[Tiling]:
    """Those whose sums and epilogue fit a thread's registers."""
    nodes = len(kernel.nodes())
    # int16 and 16-bit floats keep a second or a third set of sums.
    most_sums = min(64 if product.elements in ("int8", "fp32") else 32, max(MAX_UNROLLED_NODES // nodes, 16))
    found = [each for each in candidates if each.down * each.across * 4 <= most_sums and not each.is_large]
    is_light = product.elements == "int8" and nodes <= MAX_LARGE_TILE_NODES and has_whole_pieces(product)
    if is_light and compilation.wants(FastPath.LARGE_TILES):
        found += [each._replace(stages=LARGE_STAGES) for each in candidates if each.is_large]
    return found


def has_whole_pieces(product: Product) -> bool:
    return all(operand.aligned and operand.piece == PIECE_BYTES for operand in (product.left, product.right))


def step_of(product: Product) -> int:
    steps = product.multiplier.steps if has_whole_pieces(product) else product.multiplier.ragged_steps
    return longest_step(product.depth_bytes, steps)


def longest_step(depth_bytes: int, steps: tuple[int, ...]) -> int:
    """The longest step of depth whose padding adds at most a quarter to the work."""
    return next((step for step in steps if -depth_bytes % step * 4 <= depth_bytes), steps[-1])


def _with_splits(tiling: Tiling, product: Product, card: Card, compilation: Compilation) -> Tiling:
    if product.elements != "int8" or not compilation.wants(FastPath.SPLIT_K):  # a float sum would depend on the split
        return tiling
    splits = min(card.multiprocessors // tiling.tiles(product), tiling.steps(product) // MIN_SPLIT_STEPS, MAX_SPLITS)
    splits = max(splits, min(tiling.steps(product), 2)) if compilation.forces(FastPath.SPLIT_K) else splits
    return tiling._replace(splits=max(splits, 1))


def launch_cycles(tiling: Tiling, product: Product, card: Card) -> float:
    """Rough cycles on the busiest multiprocessor. These figures are estimates from data sheets, not measurements."""
    rounds = -(-tiling.tiles(product) * tiling.splits // card.multiprocessors)
    joining = 1000 + tiling.rows * tiling.columns * tiling.splits / 8 if tiling.splits > 1 else 0
    each = tile_cycles(tiling, product, rounds) + LONE_TILE_CYCLES * tiling.is_large
    return rounds * each + tiling.steps(product) * STEP_LATENCY + joining


def tile_cycles(tiling: Tiling, product: Product, rounds: int) -> float:
    """Those that one tile takes up on a multiprocessor that has `rounds` blocks."""
    area, busy = tiling.rows * tiling.columns, min(tiling.threads * rounds / 128, 1)  # it has four schedulers
    rate = 512 if product.elements == "fp32" else 2560 if product.multiplier is MMA else 4096
    cutting = 0 if product.left.aligned else tiling.rows * tiling.step / 32
    step = (area * tiling.step / rate + cutting) / busy + tiling.stage_bytes(product) / 32
    return tiling.steps(product) * step + area / 8 / busy + 50 + tiling.threads / 2
