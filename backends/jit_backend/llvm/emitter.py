"""Writes the function of a scheduled kernel or region."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation
from tosa_jit_backend.llvm.calls import Call
from tosa_jit_backend.llvm.point import Context
from tosa_jit_backend.llvm.templates.depthwise import DepthwiseTemplate
from tosa_jit_backend.llvm.templates.loops import emit_loops
from tosa_jit_backend.llvm.templates.matrix import MatrixTemplate
from tosa_jit_backend.llvm.templates.region import region_call
from tosa_jit_backend.llvm.templates.sparse import SparseTemplate
from tosa_jit_backend.schedule.depthwise import DepthwiseSchedule
from tosa_jit_backend.schedule.loops.schedule import LoopSchedule
from tosa_jit_backend.schedule.products.product import ProductSchedule
from tosa_jit_backend.schedule.scheduler import RegionSchedule, Schedule
from tosa_jit_backend.target import Machine

# Costs are in multiply-adds of a CPU with AVX2, so that they stand for about the same time on any.
USUAL_RATE, USUAL_VECTOR_BYTES = 22, 32
NODE_COST = 2  # of one node of an expression
MEMORY_BOUND = 3  # how much slower a product with few rows is


def emit(schedule: Schedule, machine: Machine, compilation: Compilation) -> Call:
    if isinstance(schedule, RegionSchedule):
        return region_call(
            schedule.region, [(tile, emit(each, machine, compilation)) for tile, each in schedule.stages]
        )
    kernel = schedule.kernel
    context = Context(kernel, machine, compilation)
    work, cost = kernel.work, math.prod(kernel.shape) * len(context.nodes) * NODE_COST
    slowness = USUAL_VECTOR_BYTES / machine.vector_bytes
    if isinstance(schedule, ProductSchedule):
        sparsity = schedule.tiling.sparsity
        tasks = (SparseTemplate(schedule, sparsity, context) if sparsity else MatrixTemplate(schedule, context)).emit()
        waits = MEMORY_BOUND if schedule.tiling.has_few_rows else 1
        cost = int(work * waits * USUAL_RATE / machine.rate(schedule.tiling.dot) + cost * slowness)
    elif isinstance(schedule, DepthwiseSchedule):
        tasks, cost = DepthwiseTemplate(schedule, context).emit(), int((2 * work + cost) * slowness)
    else:
        tasks, cost = emit_loops(schedule, context), int((4 * work + cost) * slowness)
    aliases = schedule.aliases if isinstance(schedule, LoopSchedule) else {}
    operands = [
        (own := aliases.get(buffer, buffer), element * buffer.dtype.itemsize // own.dtype.itemsize)
        for buffer, element in context.operands.slots
    ]
    return Call.of(context.fn, operands, tasks, cost, kernel.label)
