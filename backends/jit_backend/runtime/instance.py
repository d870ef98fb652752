"""A plan with memory and addresses."""

from __future__ import annotations

import ctypes

import numpy as np

from tosa_core.contract.host_memory import HostMemory
from tosa_core.plugin import Graph, Options
from tosa_jit_backend.llvm.binding import Library
from tosa_jit_backend.runtime.borrowing import Borrower
from tosa_jit_backend.runtime.plan import Plan
from tosa_jit_backend.runtime.structures import DriverStep, Run

ENDLESS = 1 << 62


class Instance(HostMemory):
    """An arena, and the driver's table of steps that work in it. Instances share their code and constants."""

    def __init__(self, plan: Plan, graph: Graph, options: Options, library: Library) -> None:
        super().__init__(plan.layout, graph, options)
        self._most_trips = min(options.max_loop_trips, ENDLESS)
        ends = [*self.inputs, *self.outputs]
        areas = [self.bytes, *plan.constants, *(ends[at] for at in plan.borrowed)]
        numbers, offsets = np.array(plan.operands, np.int64).reshape(-1, 2).T
        self._pointers = np.array([area.ctypes.data for area in areas], np.int64)[numbers] + offsets
        places = {at: ends[at] for at in plan.borrowed}
        self.borrower = Borrower(places, self._pointers, numbers - 1 - len(plan.constants), offsets) if places else None
        pointers, scratch = self._pointers.ctypes.data, self.bytes.ctypes.data + plan.scratch
        steps = (
            DriverStep(
                kind=row.kind,
                function=library.address(row.symbol) if row.symbol else None,
                operands=pointers + self._pointers.itemsize * row.operands,
                extent=row.extent,
                chunks=row.chunks,
                cost=row.cost,
                first_task=row.first_task,
                scratch=scratch,
                scratch_pitch=plan.scratch_pitch,
            )
            for row in plan.rows
        )
        self._steps = (DriverStep * len(plan.rows))(*steps)

    def new_run(self, first: int, budget: int = ENDLESS) -> Run:
        return Run(steps=ctypes.addressof(self._steps), first=first, budget=budget, most_trips=self._most_trips)
