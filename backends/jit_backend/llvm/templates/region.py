"""A region as one function, which calls each stage's function for one tile after another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tosa_core.ir import Region, TileStage, place_locals
from tosa_jit_backend.llvm.builder import Function
from tosa_jit_backend.llvm.calls import Call, Operands
from tosa_jit_backend.llvm.nest import task_count, tasks


def region_call(region: Region, stages: Sequence[tuple[TileStage, Call]]) -> Call:
    fn, places = Function(), place_locals(region)
    operands = Operands(fn)
    local, shared = fn.scratch(places.size), fn.scratch(max(call.scratch_bytes for _, call in stages))
    table, checks = fn.scratch(8 * max(len(call.operands) for _, call in stages)), 0
    with tasks(fn, region.tiles) as indices:
        for stage, call in stages:
            for slot, (buffer, offset) in enumerate(call.operands):
                item = buffer.dtype.itemsize
                if buffer in region.local:
                    pointer = fn.moved(local, places.offsets[buffer] + offset * item)
                else:
                    origin, moves = stage.windows.get(buffer, (buffer, ()))
                    pointer = operands.pointer(origin, offset)
                    for index, move in zip(indices, moves, strict=False):
                        pointer = fn.indexed(pointer, index, move * item)
                fn.store(fn.moved(table, 8 * slot), pointer)
            fn.declarations |= call.source
            fn.run(call.symbol, table, call.tasks, shared, checks)
            checks += len(stage.kernel.checks)
    cost = math.prod(region.tiles) * sum(call.cost for _, call in stages)
    return Call.of(fn, list(operands.slots), task_count(region.tiles), cost, region.label)
