"""Finds the computations that can be members of a chain, and what one can hand to the next within a block."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tosa_core.ir import Buffer, Computation, Expr, FastPath, Kernel, Region, Step, View, stages_of
from tosa_core.ir.views import merge_axes
from tosa_cupy_backend.schedule.halos import can_feed
from tosa_cupy_backend.schedule.matrix_operands import PIECE_BYTES, Product
from tosa_cupy_backend.schedule.reductions import WARP_WIDTH

LINKS = (FastPath.CHAINED_PRODUCTS, FastPath.CHAINED_WINDOWS, FastPath.CHAINED_ROWS, FastPath.CHAINED_HALOS)
MAX_MEMBERS = 5
LEAST_LANES = 4  # so that threads move whole words in shared memory
MAX_NODES, MAX_TAPS = 128, 49  # of a kernel that is neither a product nor a reduction of rows


class Member(NamedTuple):
    """An int8 product, a region of rows or a generic kernel, seen as `rows` rows that can be computed apart."""

    step: Computation
    product: Product | None
    rows: int
    width: int
    reads: list[Expr]
    writes: list[View]

    @property
    def batches(self) -> int:
        return math.prod(self.product.batches) if self.product else 0


def as_member(step: Step, products: Mapping[Kernel, Product]) -> Member | None:
    """Whether a chain is made depends on the batch, so nothing may be in one whose bits that would change."""
    if not isinstance(step, Computation):
        return None
    stages = stages_of(step)
    first, stores = stages[0], [store for stage in stages for store in stage.stores]
    if not first.shape or any(store.target.args for store in stores) or any(each.mutable for each in step.buffers()):
        return None
    rows, width, product = math.prod(first.shape[:-1]), first.shape[-1], products.get(first)
    reads = [node for stage in stages for node in stage.reads() if node.view and node.view.buffer.data is None]
    if isinstance(step, Region):
        rows, width = math.prod(step.tiles), first.reduced[-1]
        is_exact = not any(node.kind.is_float for stage in stages for node in stage.reductions())
        suits = is_exact and len(first.reduced) == 1 and width <= WARP_WIDTH
    elif product:
        axes, right = product.matrices.batch_axes, product.right
        is_whole = right.aligned and right.piece == PIECE_BYTES
        suits = product.elements == "int8" and axes == tuple(range(len(axes))) and is_whole
    else:
        views = (node.view for node in (*reads, *(store.target for store in stores)) if node.view)
        is_small = len(first.nodes()) <= MAX_NODES and math.prod(first.reduced) <= MAX_TAPS
        suits = is_small and all(view.strides[len(first.shape) - 1] in (0, 1) for view in views)
    return Member(step, product, rows, width, reads, [store.view for store in stores]) if suits else None


def link(run: Sequence[Member], member: Member) -> FastPath | None:
    """The path by which a member can follow these, or None.

    It must read of their results only its own rows, or else windows on the last one's.
    """
    touched = {buffer for each in run for buffer in each.step.buffers()}
    if any(view.buffer in touched for view in member.writes):
        return None
    if _feeds(run[-1], member):
        return FastPath.CHAINED_HALOS
    if member.rows != run[-1].rows or len({each.batches for each in (*run, member)} - {0}) > 1:
        return None
    givers: list[Member] = []
    for each in run:
        for node in member.reads:
            written = [view for view in each.writes if node.view and view.buffer is node.view.buffer]
            if written and (len(written) > 1 or not _can_hand_over(each, written[0], member, node)):
                return None
            givers += [each] * len(written)
    if not givers:
        return None
    if any(isinstance(each.step, Region) for each in (givers[-1], member)):
        return FastPath.CHAINED_ROWS
    return FastPath.CHAINED_PRODUCTS if givers[-1].product and member.product else FastPath.CHAINED_WINDOWS


def handed_over(run: Sequence[Member]) -> dict[Buffer, tuple[int, int]]:
    """Each buffer that passes between the members, with the numbers of its writer and of its last reader."""
    writers = {view.buffer: number for number, member in enumerate(run) for view in member.writes}
    reads = ((node.view.buffer, number) for number, member in enumerate(run) for node in member.reads if node.view)
    return {buffer: (writers[buffer], number) for buffer, number in reads if writers.get(buffer, number) < number}


def _feeds(giver: Member, taker: Member) -> bool:
    if giver.batches != 1 or taker.product or not (isinstance(giver.step, Kernel) and isinstance(taker.step, Kernel)):
        return False
    return taker.width % LEAST_LANES == giver.width % LEAST_LANES == 0 and can_feed(giver.step, taker.step)


def _can_hand_over(giver: Member, written: View, taker: Member, node: Expr) -> bool:
    view = node.view
    assert view is not None
    if node.args or giver.width % LEAST_LANES:
        return False
    if any(each.view and each.view.buffer is written.buffer and each.view != written for each in giver.reads):
        return False  # it reads another part of the buffer, as of a concatenation
    if isinstance(taker.step, Kernel) and len(view.shape) > len(taker.step.shape):
        factors = taker.product.matrices.dot.args if taker.product else ()
        if not factors or node is not factors[0] or node is factors[1] or len(taker.step.reduced) > 1:
            return False
        if taker.product and taker.product.depth_bytes != giver.width:
            return False
        view = view.permute([*range(len(view.shape) - 2), len(view.shape) - 1])
    rows = _as_rows(written, giver.rows, giver.width)
    return rows is not None and rows == _as_rows(view, giver.rows, giver.width)


def _as_rows(view: View, rows: int, width: int) -> Hashable:
    """Where a view's rows are, whichever axes count them, or None unless it has so many and they are contiguous."""
    if view.size != rows * width or view.shape[-1] != width or view.strides[-1] != 1:
        return None
    return view.offset, tuple(merge_axes(view.shape[:-1], [view.strides]))
