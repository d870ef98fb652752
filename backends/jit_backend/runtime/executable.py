"""The ways to run a plan: a call through Python or by the shortcut, a stack of samples, and a profile."""

from __future__ import annotations

import ctypes
import functools
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tosa_core.contract.backend import Column
from tosa_core.contract.host_memory import HostExecutable
from tosa_core.errors import failed_check
from tosa_core.plugin import Array, Graph, KernelTime, KernelWork, NamedCall, NamedType, Options
from tosa_jit_backend.llvm.binding import Library
from tosa_jit_backend.runtime.driver import BUDGET, driver, workers
from tosa_jit_backend.runtime.instance import Instance
from tosa_jit_backend.runtime.plan import Plan, is_brief, named_operators
from tosa_jit_backend.runtime.samples import SampleThreads
from tosa_jit_backend.runtime.shortcut import make_shortcut
from tosa_jit_backend.runtime.structures import Outcome, StepKind

# A stack of samples takes about this many multiply-adds on each thread, and at most so many bytes.
STACK_COST, STACK_BYTES = 1 << 32, 1 << 21
MOST_STACKED = 1024
# With a larger arena, threads do better to share one sample, and the cache.
LARGEST_REPEATED_ARENA = 16 << 20


class JitExecutable(HostExecutable):
    def __init__(self, plan: Plan, graph: Graph, options: Options) -> None:
        self._plan, self._graph, self._options = plan, graph, options
        self._library, self._driver = Library(plan.objects[1:]), driver(plan.objects[0])
        instance = Instance(plan, graph, options, self._library)
        super().__init__(instance)
        self._inputs, self._outputs, self._borrower = instance.inputs, instance.outputs, instance.borrower
        self._is_threaded = any(row.chunks > 1 for row in plan.rows)
        self._sample_threads: SampleThreads | None = None
        self._main = instance.new_run(0, BUDGET)
        self._main.compares = self._is_threaded and is_brief(plan.rows)
        self._runs = [self._main, *map(instance.new_run, plan.endings)]
        self._start, self._commit, self._rollback = (
            functools.partial(self._driver.start, ctypes.byref(each)) for each in self._runs
        )
        self._resume = functools.partial(self._driver.resume, ctypes.byref(self._main))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, self._start, self._resume)

    def shortcut(self, inputs: Sequence[NamedType], outputs: Sequence[NamedType]) -> NamedCall | None:
        if self._borrower:
            return None
        places = (
            [(name, array.view(dtype)) for (name, dtype), array in zip(ends, arrays, strict=True)]
            for ends, arrays in ((inputs, self._inputs), (outputs, self._outputs))
        )
        return make_shortcut(self._driver, self._runs, next(places), next(places), self)

    def stack_size(self) -> int:
        plan, options = self._plan, self._options
        fits = plan.layout.size <= min(LARGEST_REPEATED_ARENA, options.max_memory // (2 + options.threads))
        cost, size = sum(row.cost for row in plan.rows), sum(each.nbytes for each in (*self._inputs, *self._outputs))
        if not fits or cost >= BUDGET:
            return 0
        return options.threads * max(min(STACK_COST // max(cost, 1), STACK_BYTES // max(size, 1), MOST_STACKED), 1)

    def run_stacked(self, columns: Sequence[Column], count: int) -> list[Array] | None:
        if count < self._options.threads and self._is_threaded:
            return None
        if self._sample_threads is None:
            self._sample_threads = SampleThreads(self._plan, self._graph, self._options, self._library)
        return self._sample_threads.run(columns, count)

    def commit(self) -> None:
        self._commit()

    def rollback(self) -> None:
        self._rollback()

    def fast_paths(self) -> Mapping[str, int]:
        return self._plan.fast_paths

    def profile(self, inputs: Sequence[Array]) -> list[KernelTime]:
        nanoseconds, calls = Counter[int](), Counter[int]()

        def timed(enter: Callable[[], int], step: int) -> int:
            start = time.perf_counter_ns()
            outcome = enter()
            nanoseconds[step] += time.perf_counter_ns() - start
            calls[step] += 1
            return outcome

        try:
            self._main.budget = 1  # enough for one step
            self._run(inputs, lambda: timed(self._start, 0), lambda: timed(self._resume, self._main.next))
        finally:
            self._main.budget = BUDGET
        operators, rows = (
            named_operators(self._graph),
            ((self._plan.rows[at], spent / 1e9, calls[at]) for at, spent in nanoseconds.items()),
        )
        return [
            KernelTime(row.label, tuple(operators[at] for at in row.operators), seconds, KernelWork(*row.work), count)
            for row, seconds, count in rows
            if row.kind == StepKind.CALL
        ]

    def _run(self, inputs: Sequence[Array], start: Callable[[], int], resume: Callable[[], int]) -> list[Array]:
        borrowed = self._borrower.borrow(inputs) if self._borrower else {}
        for at, place in enumerate(self._inputs):
            if at not in borrowed:
                place[...] = inputs[at]
        if self._is_threaded:
            self._main.pool = workers(self._driver, self._options.threads).address  # a forked child has others
        self._finish(start(), resume)
        outputs = enumerate(self._outputs, len(inputs))
        return [borrowed[at] if at in borrowed else place.copy() for at, place in outputs]

    def _finish(self, outcome: int, resume: Callable[[], int]) -> None:
        while outcome == Outcome.PAUSED:
            outcome = resume()
        if outcome:
            row, operators = self._plan.rows[self._main.next], named_operators(self._graph)
            if outcome == Outcome.OUT_OF_TRIPS:
                raise self._options.too_many_trips(operators[row.operators[0]])
            at, rule, illegal = row.checks[self._main.failed_check - 1]
            raise failed_check(operators[at], rule, illegal)
