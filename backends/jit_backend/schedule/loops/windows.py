"""Lets neighbouring windows, which slide by one, share most of their loads."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation, Expr, FastPath, Kernel
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.element_widths import whole_lanes
from tosa_jit_backend.schedule.loops.schedule import UNROLLED_NODES, UNROLLED_TAPS, LoopForm, LoopSchedule
from tosa_jit_backend.target import Machine

WINDOWS_TOGETHER = 5
HELD_TAPS = 12  # whose weights stay in registers


def with_sliding_axis(kernel: Kernel, machine: Machine) -> Kernel:
    """Merging axes can hide the one along which windows slide. It is split off again, so that they can share loads."""
    rank, side = len(kernel.shape), kernel.shape[-1]
    inside = (
        (node.view for node in kernel.reads() if node.view and len(node.view.shape) > rank) if kernel.reduced else ()
    )
    step = next((view.strides[-1] for view in inside if view.strides[rank - 1] == 1), 0)
    if not machine.vector_bytes <= step < side or side % step or math.prod(kernel.reduced) > UNROLLED_TAPS:
        return kernel
    return kernel.with_views(
        lambda view: view.split(rank - 1, side // step, step), (*kernel.shape[:-1], side // step, step)
    )


def by_window_rows(
    plain: LoopSchedule, nodes: list[Expr], machine: Machine, compilation: Compilation
) -> LoopSchedule | None:
    """For windows with more weights than registers, such as those of a large float depthwise convolution."""
    kernel, rank = plain.kernel, len(plain.kernel.shape)
    if len(kernel.reduced) != 2 or not 0 < rank - 1 == plain.axis or kernel.reduced[1] * len(nodes) > UNROLLED_NODES:
        return None
    pays = any(node.op == "dot" for node in nodes) and math.prod(kernel.reduced) > HELD_TAPS
    if not compilation.takes(FastPath.WINDOW_ROWS, pays and len(nodes) < 24):
        return None
    lanes = min(plain.lanes, whole_lanes(nodes, machine))
    copies = _fewest_copies(kernel.shape[-2], machine.registers // 4 + 3)
    order = [*range(rank - 2), rank - 1, rank - 2]
    return LoopSchedule(kernel, plain.axis, lanes, order, rank - 2, copies, LoopForm.WINDOW_ROWS)


def unrolled_windows(plain: LoopSchedule, nodes: list[Expr], compilation: Compilation) -> LoopSchedule | None:
    """Channels go outside the last spatial axis, so that their weights and scales are loaded once for a row."""
    rank, taps = len(plain.kernel.shape), math.prod(plain.kernel.reduced)
    if not (1 < taps <= UNROLLED_TAPS and plain.axis == rank - 1 > 0):
        return None
    most = WINDOWS_TOGETHER if compilation.wants(FastPath.UNROLLED_WINDOWS, taps * len(nodes) < 400) else 1
    copies = _fewest_copies(plain.kernel.shape[-2], most)
    compilation.count(FastPath.UNROLLED_WINDOWS, copies > 1)
    has_weights = any(node.op == "load" and node.is_constant for node in nodes)
    order = [*range(rank - 2), rank - 1, rank - 2] if has_weights else plain.order
    return plain._replace(order=order, unrolled=rank - 2, copies=copies)


def _fewest_copies(side: int, most: int) -> int:
    """With which the windows along a side take the least work, given that the last trip overlaps the one before."""
    return min(range(1, min(side, most) + 1), key=lambda count: steps(side, count) * (count + 0.7))
