"""Lays a chain out: the rows and threads of a block, the tiles of each product, and the use of shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tosa_core.ir import Buffer, Compilation, FastPath, Kernel, first_fit, stages_of
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.multipliers import MMA, WGMMA
from tosa_cupy_backend.schedule.halos import Halo, halo_of, whole_lines
from tosa_cupy_backend.schedule.matrix_operands import PIECE_BYTES, Product
from tosa_cupy_backend.schedule.members import Member, handed_over
from tosa_cupy_backend.schedule.tiles import (
    LONE_TILE_CYCLES,
    STAGES,
    STEP_LATENCY,
    Tiling,
    has_whole_pieces,
    longest_step,
    step_of,
    suitable,
    tile_cycles,
)

BLOCKS = ((256, 8), (128, 8), (64, 4), (32, 4), (16, 4))  # rows and warps
TILE_ALIGNMENT = 1024  # wgmma's swizzle repeats after so many bytes. The driver also keeps this much for each block.
# Rough figures for a multiprocessor: the threads' instructions in a cycle, and the cycles until a load arrives.
INSTRUCTION_RATE, LOAD_LATENCY = 128, 600
MAX_SIMPLE_NODES = 16  # of a product with a RESCALE and a CLAMP, but no residual
ELEMENTS_AT_ONCE = 16  # that a thread loads before it waits


class Held(NamedTuple):
    """The arguments of `Held` in `cuda/templates/chain.cuh`, after its type."""

    start: int
    rows: int
    width: int
    step: int


class Sweep(NamedTuple):
    """The tiles of a product that a block does in turn, with its stages at `start` in shared memory."""

    product: Product
    tiling: Tiling
    start: int = 0
    down: int = 1
    across: int = 1

    @property
    def tiles(self) -> int:
        return self.down * self.across

    @property
    def end(self) -> int:
        return self.start + self.tiling.shared_bytes(self.product, self.tiles)


class ChainLayout(NamedTuple):
    """Each batch of the chain's products has `batch_rows` rows, which are dealt out to blocks."""

    batches: int
    batch_rows: int
    rows: int  # of a block's tiles
    used_rows: int  # how many of those a block uses
    threads: int
    is_alone: bool  # whether a block takes all of a multiprocessor's shared memory, rather than half
    halo: Halo | None  # it passes from the first member to the second, at the start of shared memory
    held: dict[Buffer, Held]
    sweeps: dict[Kernel, Sweep]
    shared_bytes: int = 0
    cycles: float = 0

    @property
    def blocks(self) -> int:
        return self.batches * -(-self.batch_rows // self.used_rows)

    @property
    def is_ragged(self) -> bool:
        return self.used_rows < self.rows or self.batch_rows % self.used_rows > 0


def lay_out(members: Sequence[Member], has_halo: bool, card: Card, compilation: Compilation) -> list[ChainLayout]:
    """A layout for each size of block whose tensors fit, the likeliest to be fastest first."""
    batches, found = max(member.batches for member in members), []
    first, second = (stages_of(each.step)[0] for each in members[:2])
    for rows, warps in BLOCKS:
        used_rows = whole_lines(second, rows) if has_halo else rows
        halo = halo_of(first, second, used_rows) if has_halo else None
        if halo and first.checks and halo.skips_rows:
            continue  # their checks would never be made
        held, ends = _place_held(members, rows, halo)
        bare = (
            ChainLayout(batches, members[-1].rows // batches, rows, used_rows, warps * 32, alone, halo, held, {})
            for alone in (False, True)
        )
        tiled = filter(None, (_with_sweeps(each, members, ends, card, compilation) for each in bare))
        found += sorted(tiled, key=lambda layout: layout.cycles)[:1]
    return sorted(found, key=lambda layout: layout.cycles)


def row_cycles(member: Member) -> float:
    """Those that a multiprocessor spends on each row of a member that is no product."""
    stages = stages_of(member.step)
    instructions = sum(stage.work + math.prod(stage.shape) * len(stage.nodes()) for stage in stages)
    return instructions / member.rows / INSTRUCTION_RATE


def _with_sweeps(
    layout: ChainLayout, members: Sequence[Member], ends: list[int], card: Card, compilation: Compilation
) -> ChainLayout | None:
    room = card.shared_bytes if layout.is_alone else (card.shared_bytes - TILE_ALIGNMENT) // 2
    rounds, total = -(-layout.blocks // card.multiprocessors), 0.0
    if max(ends) > room:
        return None

    def cycles(sweep: Sweep) -> float:
        each = tile_cycles(sweep.tiling, sweep.product, rounds) + LONE_TILE_CYCLES * layout.is_alone
        waits = sweep.tiling.steps(sweep.product) * STEP_LATENCY * (STAGES - 1) / (sweep.tiling.stages - 1)
        return sweep.tiles * (rounds * each + waits) + LOAD_LATENCY

    for member, end in zip(members, ends, strict=True):
        if member.product is None:
            waits = -(-layout.rows * member.width // (layout.threads * ELEMENTS_AT_ONCE)) * LOAD_LATENCY
            total += rounds * layout.used_rows * row_cycles(member) + waits * (rounds if layout.is_alone else 1)
            continue
        assert isinstance(member.step, Kernel)
        down = max(-(-layout.halo.most_rows // layout.rows), 1) if layout.halo and member is members[0] else 1
        found = _tilings(member.step, member.product, layout, card, compilation)
        sweeps = (Sweep(product, tiling, end, down, -(-member.width // tiling.columns)) for product, tiling in found)
        fitting = (each for each in sweeps if each.end <= room and (layout.is_alone or _is_lean(each, member.step)))
        if (best := min(fitting, key=cycles, default=None)) is None:
            return None
        layout.sweeps[member.step], total = best, total + cycles(best)
    return layout._replace(shared_bytes=max(*ends, *(each.end for each in layout.sweeps.values())), cycles=total)


def _is_lean(sweep: Sweep, kernel: Kernel) -> bool:
    """Whether a thread is likely to need at most 128 registers, which leaves room for a second block."""
    sums, is_simple = sweep.tiling.down * sweep.tiling.across * 4, len(kernel.nodes()) <= MAX_SIMPLE_NODES
    return not sweep.tiling.is_large and (sums <= 32 or (is_simple and sweep.tiling.down == 1))


def _place_held(members: Sequence[Member], rows: int, halo: Halo | None) -> tuple[dict[Buffer, Held], list[int]]:
    """Puts each tensor in the first gap that is free while it lives. Also gives each member's first free byte."""
    held: dict[Buffer, Held] = {}
    in_use = [[range(_padded(halo.size, TILE_ALIGNMENT))] if halo and at < 2 else [] for at in range(len(members))]
    for buffer, (writer, last) in sorted(handed_over(members).items(), key=lambda each: each[1]):
        if halo and buffer is halo.result.buffer:
            continue
        width = members[writer].width
        step = longest_step(width * buffer.dtype.itemsize, MMA.steps)
        span = first_fit(_padded(rows * _padded(width * buffer.dtype.itemsize, step), TILE_ALIGNMENT), in_use[writer])
        held[buffer] = Held(span.start, rows, width, step)
        for each in in_use[writer : last + 1]:
            each.append(span)
    return held, [max((each.stop for each in spans), default=0) for spans in in_use]


def _tilings(
    kernel: Kernel, product: Product, layout: ChainLayout, card: Card, compilation: Compilation
) -> Iterator[tuple[Product, Tiling]]:
    """Those with the block's rows and threads, each with the product as it would then be multiplied."""
    warps, fragments = layout.threads // 32, layout.rows // 16
    if held := layout.held.get(product.left.view.buffer):
        product = product._replace(left=product.left._replace(piece=PIECE_BYTES, aligned=True, is_held=True))
    step = held.step if held else step_of(product)
    suits_wgmma = card.has_wgmma and fragments == warps and step in WGMMA.steps
    if suits_wgmma and compilation.wants(FastPath.WGMMA):
        product = product._replace(multiplier=WGMMA)
        shapes = [shape for shape in WGMMA.shapes if shape[0] == warps]
    else:
        product = product._replace(multiplier=MMA)
        step = step if held or has_whole_pieces(product) else step_of(product)
        shapes = [(warps // across, across, fragments * across // warps, 4) for across in (1, 2, 4)]
    candidates = [Tiling(*shape, step, STAGES) for shape in shapes if shape[2]]
    for tiling in suitable(candidates, kernel, product, compilation):
        yield from ((product, tiling._replace(stages=stages)) for stages in range(tiling.stages, 1, -1))


def _padded(size: int, multiple: int) -> int:
    return size + -size % multiple
