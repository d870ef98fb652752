"""Vectors that run on through last axes too short to fill them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from tosa_core.ir import POSITIONS, Compilation, Expr, FastPath, Kernel, View
from tosa_core.ir.views import contiguous_strides
from tosa_core.plugin import Shape
from tosa_jit_backend.schedule.element_widths import whole_lanes
from tosa_jit_backend.schedule.loops.schedule import LoopForm, LoopSchedule
from tosa_jit_backend.target import Machine

MOST_FLAT_VECTORS, MOST_SPANS, SPAN_BYTES = 5, 2, 128


def with_flat_lanes(
    kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation
) -> LoopSchedule | None:
    """For last axes too short for a vector, such as the colours of a pixel."""
    shape, lanes = kernel.shape, max(whole_lanes(nodes, machine), 16)
    axis = next((at for at in range(len(shape) - 1) if math.prod(shape[at + 1 :]) < 16), None)
    if axis is None or kernel.reduced or not compilation.wants(FastPath.FLAT_LANES):
        return None
    run = math.prod(shape[axis + 1 :])
    lanes = min(lanes, 1 << (shape[axis] * (run & -run)).bit_length() - 1)
    copies, is_ordered = lanes // math.gcd(lanes, run), contiguous_strides(shape[axis:])
    if lanes < 8 or copies * run > MOST_FLAT_VECTORS * lanes:
        return None
    schedule = LoopSchedule(kernel, axis, lanes, list(range(axis + 1)), axis, copies, LoopForm.FLAT_LANES)
    if any(store.target.args or store.view.strides[axis:] != is_ordered for store in kernel.stores):
        return None
    for node in nodes:
        if node.view and any(node.view.strides[axis:]):
            spans = (
                span_starts(lane_offsets(node.view, each), node.view.buffer.dtype.itemsize)
                for each in flat_steps(schedule)
            )
            if node.op != "load" or node.view.buffer is POSITIONS or max(map(len, spans)) > MOST_SPANS:
                return None
    compilation.count(FastPath.FLAT_LANES)
    return schedule


def lane_offsets(view: View, steps: Sequence[Shape]) -> list[int]:
    """For lanes that are so many steps along the last axes, where each one's element lies."""
    return [sum(map(operator.mul, view.strides[-len(each) :], each)) for each in steps]


def span_starts(offsets: Sequence[int], item_bytes: int) -> list[int]:
    """Where the fewest loads start that cover these offsets."""
    starts: list[int] = []
    for offset in sorted(offsets):
        if not starts or (offset - starts[-1]) * item_bytes >= SPAN_BYTES:
            starts.append(offset)
    return starts


def flat_steps(schedule: LoopSchedule) -> list[list[Shape]]:
    """For each vector of a trip with flat lanes, each lane's steps along `axis` and the axes after it."""
    steps = list(itertools.product(range(schedule.copies), *map(range, schedule.kernel.shape[schedule.axis + 1 :])))
    return [steps[first : first + schedule.lanes] for first in range(0, len(steps), schedule.lanes)]
