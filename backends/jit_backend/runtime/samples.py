"""Gives whole samples to each thread, in one native call for many. Threads then never wait for one another."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tosa_core.contract.backend import Column
from tosa_core.host.aligned import aligned_zeros
from tosa_core.plugin import Array, Graph, Options
from tosa_jit_backend.llvm.binding import Library
from tosa_jit_backend.runtime.driver import BUDGET, driver, workers
from tosa_jit_backend.runtime.instance import Instance
from tosa_jit_backend.runtime.plan import Plan
from tosa_jit_backend.runtime.shortcut import port_table
from tosa_jit_backend.runtime.structures import CACHE_LINES, DriverStep, Run, SampleRunner, Samples, StepKind

CHUNKS_A_THREAD = 4


class SampleThreads:
    """Each thread has an instance of the plan to itself."""

    def __init__(self, plan: Plan, graph: Graph, options: Options, library: Library) -> None:
        self._driver, self._threads = driver(plan.objects[0]), options.threads
        self._instances = [Instance(plan, graph, options, library) for _ in range(self._threads)]
        self._held: list[object] = []
        runners = []
        for instance in self._instances:
            # The driver writes a Run at every step, so no two may share a cache line.
            run = Run.from_buffer(aligned_zeros(CACHE_LINES).data)
            ctypes.pointer(run)[0] = instance.new_run(0, BUDGET)
            inputs, outputs = (port_table([("", a) for a in each]) for each in (instance.inputs, instance.outputs))
            self._held += run, inputs, outputs
            runners.append(SampleRunner(*map(ctypes.addressof, (run, inputs, outputs))))
        self._runners = (SampleRunner * self._threads)(*runners)

    def run(self, columns: Sequence[Column], count: int) -> list[Array] | None:
        """None if a sample failed, or ran so long that Python must look for Ctrl-C."""
        results = [np.empty((count, *each.shape), each.dtype) for each in self._instances[0].outputs]
        arrays = [*map(_contiguous, columns), *results]
        held = [each if isinstance(each, np.ndarray) else np.fromiter(map(id, each), np.intp) for each in arrays]
        places = (Samples(table.ctypes.data, table is each) for table, each in zip(held, arrays, strict=True))
        operands = (Samples * len(arrays))(*places)
        chunks = min(count, self._threads * CHUNKS_A_THREAD)
        samples = DriverStep(
            kind=StepKind.CALL,
            function=self._driver.library.address("run_samples"),
            operands=ctypes.addressof(operands),
            extent=count,
            chunks=chunks - (chunks % self._threads if chunks > self._threads else 0),
            scratch=ctypes.addressof(self._runners),
            scratch_pitch=ctypes.sizeof(SampleRunner),
        )
        steps = (DriverStep * 2)(samples, DriverStep(kind=StepKind.END))
        pool = workers(self._driver, self._threads).address if self._threads > 1 else None
        run = Run(steps=ctypes.addressof(steps), pool=pool, budget=BUDGET)
        return None if self._driver.start(ctypes.byref(run)) else results


def _contiguous(column: Column) -> Column:
    return np.ascontiguousarray(column) if isinstance(column, np.ndarray) else list(map(np.ascontiguousarray, column))
