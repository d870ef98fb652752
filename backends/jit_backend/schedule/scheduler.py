"""Turns each kernel of a lowered program into the steps that run it, and picks the template of each."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tosa_codegen.lowering import lower_for_codegen
from tosa_core.ir import (
    Compilation,
    Computation,
    FastPath,
    Kernel,
    Program,
    Region,
    Step,
    TileStage,
    is_reduction,
)
from tosa_core.plugin import Graph
from tosa_core.transforms.split_reductions import with_separate_epilogue
from tosa_core.transforms.tiling import local_region
from tosa_jit_backend.schedule.depthwise import DepthwiseSchedule
from tosa_jit_backend.schedule.epilogues import is_heavy, is_long
from tosa_jit_backend.schedule.loops.choice import loops_for, result_lanes
from tosa_jit_backend.schedule.loops.schedule import LoopSchedule
from tosa_jit_backend.schedule.loops.staging import staged_transpose
from tosa_jit_backend.schedule.narrowing import narrowed
from tosa_jit_backend.schedule.operand_types import target_of
from tosa_jit_backend.schedule.products.choice import tiling_of
from tosa_jit_backend.schedule.products.grouping import with_grouped_pixels
from tosa_jit_backend.schedule.products.packing import reading_packed
from tosa_jit_backend.schedule.products.product import ProductSchedule
from tosa_jit_backend.schedule.products.tiling import Tiling
from tosa_jit_backend.schedule.regions import packed_ahead, with_row_blocks
from tosa_jit_backend.schedule.rescales.rewrite import requantised
from tosa_jit_backend.schedule.wide_sums import in_32_bits
from tosa_jit_backend.schedule.winograd.rewrite import by_winograd
from tosa_jit_backend.target import Machine

FEW_LANES = 4

KernelSchedule = ProductSchedule | DepthwiseSchedule | LoopSchedule


class RegionSchedule(NamedTuple):
    region: Region
    stages: list[tuple[TileStage, KernelSchedule]]


Schedule = KernelSchedule | RegionSchedule


def schedule_program(
    graph: Graph, machine: Machine, compilation: Compilation, on_scheduled: Callable[[Computation, Schedule], None]
) -> Program:
    """`on_scheduled` gets each kernel and region at once, so that it can be compiled while the rest is planned."""
    program = lower_for_codegen(graph, compilation, target_of(machine, compilation))
    program.replace_kernels(lambda kernel: in_32_bits(kernel, compilation))
    if compilation.options.optimize:
        with_row_blocks(program, compilation)
    compilation.finished("tiled", program)
    scheduler = _Scheduler(machine, compilation, on_scheduled)
    for block in program.blocks():
        block[:] = [
            new for step in block for new in (scheduler.steps_for(step) if isinstance(step, Computation) else [step])
        ]
    compilation.finished("scheduled", program)
    return program


class _Scheduler:
    def __init__(
        self, machine: Machine, compilation: Compilation, on_scheduled: Callable[[Computation, Schedule], None]
    ) -> None:
        self._machine, self._compilation, self._on_scheduled = machine, compilation, on_scheduled

    def steps_for(self, computation: Computation) -> list[Step]:
        if isinstance(computation, Region):
            return self._scheduled([replace(computation, stages=list(map(self._requantised, computation.stages)))])
        kernel, machine, compilation = self._requantised(computation), self._machine, self._compilation
        if not compilation.options.optimize:
            return self._scheduled([kernel])
        if region := staged_transpose(kernel, compilation):
            return self._scheduled([region])
        kernel, *rest = with_grouped_pixels(kernel, machine, compilation)
        return self._scheduled([*(by_winograd(kernel, machine, compilation) or [kernel]), *rest])

    def _requantised(self, kernel: Kernel) -> Kernel:
        is_possible = self._compilation.options.optimize and self._machine.fuses_multiply_add
        return requantised(kernel, self._compilation) if is_possible else kernel

    def _scheduled(self, steps: Sequence[Step]) -> list[Step]:
        scheduled: list[Step] = []
        for step in steps:
            if isinstance(step, Kernel):
                scheduled += self._kernel(step)
            elif isinstance(step, Region):
                scheduled += self._region(step)
            else:
                for block in step.blocks:
                    block[:] = self._scheduled(block)
                scheduled.append(step)
        return scheduled

    def _kernel(self, kernel: Kernel) -> Sequence[Step]:
        tiling = tiling_of(kernel, self._machine, self._compilation)
        if self._separates_epilogue(kernel, tiling):
            reductions, rest = with_separate_epilogue(kernel)
            return self._scheduled([reductions, rest.merged()])
        schedule, before = self._template(kernel, tiling), []
        if isinstance(schedule, ProductSchedule):
            kernel, before = reading_packed(kernel, schedule.packed), self._scheduled(schedule.packers)
        self._on_scheduled(kernel, schedule)
        return [*before, kernel]

    def _region(self, region: Region) -> Sequence[Step]:
        before: list[Step] = []
        done, schedules = Region(region.tiles, [], set(region.local)), []
        waiting = deque(region.stages)
        while waiting:
            tile = region.in_one_tile(stage := waiting.popleft())
            kernel = tile.kernel.merged()
            tiling = tiling_of(kernel, self._machine, self._compilation, is_whole=False)
            if self._separates_epilogue(kernel, tiling):
                parts = with_separate_epilogue(stage)
                apart = local_region(region.tiles, parts, [store.view.buffer for store in parts[0].stores])
                waiting.extendleft(reversed(apart.stages))
                done.local |= apart.local
                continue
            schedule = self._template(kernel, tiling)
            if isinstance(schedule, ProductSchedule):
                packers, packed = packed_ahead(region.tiles, tile, schedule)
                stage, before = reading_packed(stage, packed), before + self._scheduled(packers)
            done.stages.append(stage)
            schedules.append((tile, schedule))
        self._on_scheduled(done, RegionSchedule(done, schedules))
        return [*before, done]

    def _template(self, kernel: Kernel, tiling: Tiling | None) -> KernelSchedule:
        machine, compilation = self._machine, self._compilation
        kernel = narrowed(kernel, compilation)
        if tiling:
            return ProductSchedule(kernel, tiling, machine, compilation)
        return DepthwiseSchedule.of(kernel, machine, compilation) or loops_for(kernel, machine, compilation)

    def _separates_epilogue(self, kernel: Kernel, tiling: Tiling | None) -> bool:
        if not kernel.reductions() or all(is_reduction(store.value) for store in kernel.stores):
            return False
        pays = math.prod(kernel.shape) > FEW_LANES and is_heavy(kernel)
        if pays and not is_long(kernel):
            pays = (kernel.shape[-1] if tiling else result_lanes(kernel, self._machine, self._compilation)) < FEW_LANES
        return self._compilation.takes(FastPath.SEPARATE_EPILOGUE, pays)
