"""Tries each form of loops in turn."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation, FastPath, Kernel
from tosa_jit_backend.schedule.counts import vector_lanes
from tosa_jit_backend.schedule.loops.flat_lanes import with_flat_lanes
from tosa_jit_backend.schedule.loops.schedule import SHUFFLED_STRIDE, LoopForm, LoopSchedule
from tosa_jit_backend.schedule.loops.transposes import across_rows, transposed
from tosa_jit_backend.schedule.loops.vectors import best_vectors
from tosa_jit_backend.schedule.loops.windows import by_window_rows, unrolled_windows, with_sliding_axis
from tosa_jit_backend.schedule.loops.words import in_words
from tosa_jit_backend.target import Machine

LONGEST_COMBINED_ROW = 4096  # threads may need to share longer ones row by row


def loops_for(kernel: Kernel, machine: Machine, compilation: Compilation) -> LoopSchedule:
    kernel, aliases = in_words(kernel, compilation)
    return _loops_for(with_sliding_axis(kernel, machine), machine, compilation)._replace(aliases=aliases)


def _loops_for(kernel: Kernel, machine: Machine, compilation: Compilation) -> LoopSchedule:
    nodes, rank = kernel.nodes(), len(kernel.shape)
    if across := across_rows(kernel, nodes, machine, compilation):
        compilation.count(FastPath.TILED_TRANSPOSE)
        return across
    if flat := with_flat_lanes(kernel, nodes, machine, compilation):
        return flat
    best = best_vectors(kernel, nodes, machine, compilation)
    if best.axis >= rank and (rows := _combined_rows(kernel, compilation)) > 1:
        compilation.count(FastPath.COMBINED_ROWS)
        return best._replace(unrolled=rank - 1, copies=rows, form=LoopForm.COMBINED_ROWS)
    if best.unrolled is None and (in_patches := transposed(kernel, nodes, machine, compilation)):
        return in_patches
    if best.axis >= rank or best.unrolled is not None:
        compilation.count(FastPath.INTERLEAVED_STORE, any(map(best.interleaves, kernel.stores)))
        return best
    if windows := by_window_rows(best, nodes, machine, compilation) or unrolled_windows(best, nodes, compilation):
        return windows
    # In a transposition, the innermost loop follows the operand that the vectors cut across.
    views = [node.view for node in nodes if node.view and abs(node.view.strides[best.axis]) > SHUFFLED_STRIDE]
    inner = next((view.strides.index(1) for view in views if 1 in view.strides[:rank]), best.axis)
    last = list(dict.fromkeys((best.axis, inner)))
    return best._replace(order=[*(axis for axis in range(rank) if axis not in last), *last])


def result_lanes(kernel: Kernel, machine: Machine, compilation: Compilation) -> int:
    """How many results at a time the kernel's epilogue would work on."""
    nodes = kernel.nodes()
    best = across_rows(kernel, nodes, machine, compilation) or best_vectors(kernel, nodes, machine, compilation)
    return best.lanes if best.axis < len(kernel.shape) else _combined_rows(kernel, compilation)


def _combined_rows(kernel: Kernel, compilation: Compilation) -> int:
    pays = math.prod(kernel.reduced) <= LONGEST_COMBINED_ROW and kernel.shape[-1] >= 4
    return vector_lanes(kernel.shape[-1], 16) if compilation.wants(FastPath.COMBINED_ROWS, pays) else 1
