"""Picks the axis that the vectors run along, and their length."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tosa_core.ir import Compilation, Expr, FastPath, Kernel
from tosa_jit_backend.schedule.counts import steps, vector_lanes
from tosa_jit_backend.schedule.element_widths import sums_bytes, whole_lanes
from tosa_jit_backend.schedule.epilogues import longest_chain
from tosa_jit_backend.schedule.loops.schedule import SHUFFLED_STRIDE, UNROLLED_TAPS, LoopSchedule
from tosa_jit_backend.schedule.narrowing import byte_lookup, is_small_table
from tosa_jit_backend.target import Machine

SHORT_CHAIN = 10  # of float instructions, which the CPU overlaps with those of the next trips by itself


def best_vectors(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule:
    rank, sides, taps = len(kernel.shape), kernel.shape + kernel.reduced, math.prod(kernel.reduced)
    whole = whole_lanes(nodes, machine)
    most = max(whole, 16)
    if len(kernel.stores) > SHUFFLED_STRIDE:
        most = whole  # it has too many values for wider ones
    elif sums_bytes(kernel, machine, compilation) or (machine.permutes_bytes and any(map(byte_lookup, nodes))):
        most = max(most, machine.vector_bytes)  # one instruction takes a whole vector of bytes
    elif taps > UNROLLED_TAPS and len(nodes) < 16:
        most *= 2  # more work in flight while each step waits for the one before
    elif taps == 1 and longest_chain(kernel) > SHORT_CHAIN:
        most = max(4 * whole, 32)
    elif taps == 1 and machine.vector_bytes > 32 and any(n.op == "gather" and is_small_table(n) for n in nodes):
        most = max(most, machine.vector_bytes // 2)
    ordered = any(node.op == "running_sum" for node in nodes)
    axes = [*range(rank), *([len(sides) - 1] if kernel.reduced and not ordered else [])]
    options = [
        LoopSchedule(kernel, axis, vector_lanes(sides[axis], most, whole), list(range(rank))) for axis in axes[::-1]
    ]
    if not kernel.reduced and compilation.wants(FastPath.INTERLEAVED_STORE):
        for short in (axis for axis in range(rank) if 1 < sides[axis] <= SHUFFLED_STRIDE):
            options += [o._replace(unrolled=short, copies=sides[short]) for o in options[:rank] if o.axis != short]
    if compilation.forces(FastPath.INTERLEAVED_STORE):
        options = [option for option in options if any(map(option.interleaves, kernel.stores))] or options
    return min(options, key=lambda option: _cost(option, nodes))


def _cost(schedule: LoopSchedule, nodes: list[Expr]) -> float:
    """Roughly, the instructions for one element of the result."""
    kernel, axis = schedule.kernel, schedule.axis
    taps, side = math.prod(kernel.reduced), (kernel.shape + kernel.reduced)[axis]
    share = steps(side, schedule.lanes) * max(schedule.lanes / 8, 1) / side
    stores = {store.target: store for store in kernel.stores}
    inside: set[Expr] = set()
    varying: set[Expr] = set()
    total = 0.0 if axis < len(kernel.shape) else 8.0  # to combine the lanes
    for node in nodes:
        strides: Sequence[int] = node.view.strides if node.view else ()
        stride = strides[axis] if axis < len(strides) else 0
        reduces = node.op in ("reduce", "dot")
        if len(strides) > len(kernel.shape) or (not reduces and not inside.isdisjoint(node.args)):
            inside.add(node)
        scattered = node.op == "gather" and node.args[0] in varying
        if stride or not varying.isdisjoint(node.args):
            varying.add(node)
        if node in stores:
            scattered |= stride != 1 and not schedule.interleaves(stores[node])
        else:
            scattered |= not -1 <= stride <= SHUFFLED_STRIDE
        if node in inside or reduces:
            total += taps * (2 if scattered else share * max(stride, 1))
        elif node.op != "const":
            total += 1 if axis >= len(kernel.shape) else 2 if scattered else share * max(stride, 1)
    return total
