"""Kernels whose operands are transposed in registers as they are loaded."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation, Expr, FastPath, Kernel, View
from tosa_jit_backend.schedule.counts import vector_lanes
from tosa_jit_backend.schedule.element_widths import whole_lanes
from tosa_jit_backend.schedule.loops.schedule import (
    SHUFFLED_STRIDE,
    UNROLLED_NODES,
    UNROLLED_TAPS,
    LoopForm,
    LoopSchedule,
)
from tosa_jit_backend.target import GRANULE_BYTES, Machine

LONGEST_TRANSPOSED_ROW = 40
MOST_TRANSPOSED_NODES = 320  # in all the copies
CACHED_BYTES = 96 << 10


def crossing_operand(kernel: Kernel) -> tuple[int, View] | None:
    """For a transposition: the axis along which its result is contiguous, and an operand that lies the other way."""
    if kernel.reduced or not kernel.stores or kernel.stores[0].target.args or 1 not in kernel.stores[0].view.strides:
        return None
    axis = kernel.stores[0].view.strides.index(1)
    loads = (node.view for node in kernel.reads() if node.op == "load" and node.view)
    crossing = (view for view in loads if abs(view.strides[axis]) > SHUFFLED_STRIDE and 1 in view.strides)
    return next(((axis, view) for view in crossing), None)


def transposed(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule | None:
    """The vectors follow what is stored, and the copies the operand that lies the other way."""
    if (found := crossing_operand(kernel)) is None:
        return None
    axis, source = found
    along, copies = source.strides.index(1), GRANULE_BYTES // source.buffer.dtype.itemsize
    lanes = vector_lanes(kernel.shape[axis], max(whole_lanes(nodes, machine), 16))
    fits = min(lanes, kernel.shape[along]) >= copies
    if not fits or not compilation.takes(FastPath.TILED_TRANSPOSE, copies * len(nodes) <= MOST_TRANSPOSED_NODES):
        return None
    # The innermost loop reads in order, unless the operand is in cache, when it writes in order.
    inner = (along, axis) if source.buffer.nbytes <= CACHED_BYTES else (axis, along)
    order = [*(each for each in range(len(kernel.shape)) if each not in inner), *inner]
    return LoopSchedule(kernel, axis, lanes, order, along, copies, LoopForm.TRANSPOSED)


def across_rows(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule | None:
    """For reductions of short rows: a lane for each row, with the rows transposed as they are loaded."""
    rank, taps = len(kernel.shape), math.prod(kernel.reduced)
    if len(kernel.reduced) != 1 or not SHUFFLED_STRIDE < taps <= min(UNROLLED_TAPS, UNROLLED_NODES // len(nodes)):
        return None
    rows = [node.view for node in kernel.reads() if node.view and len(node.view.shape) > rank and node.view.strides[-2]]
    lanes = vector_lanes(kernel.shape[-1], max(whole_lanes(nodes, machine), 16))
    fits = rows and all(view.strides[-1] == 1 and abs(view.strides[-2]) > SHUFFLED_STRIDE for view in rows)
    # Rows of whole vectors do as well when they are combined, in less code.
    pays = taps <= LONGEST_TRANSPOSED_ROW and taps % (whole_lanes(nodes, machine)) > 0
    if not fits or lanes < GRANULE_BYTES or not compilation.wants(FastPath.TILED_TRANSPOSE, pays):
        return None
    return LoopSchedule(kernel, rank - 1, lanes, list(range(rank)), form=LoopForm.TRANSPOSED_ROWS)
