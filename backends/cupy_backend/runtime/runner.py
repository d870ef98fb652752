"""Runs a plan on a device. Each stretch of kernels between loops and branches is replayed as one CUDA graph.

A guarded branch is part of its stretch. A guarded loop's trip is one graph, which is queued many times between waits.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.ir import Branch, Buffer, Computation, Loop, Step, all_steps, work_of
from tosa_core.plugin import Array, KernelTime, Options
from tosa_cupy_backend.cuda.plan import NO_FAILURE, Plan
from tosa_cupy_backend.devices.device import Device, Place
from tosa_cupy_backend.runtime.timing import kernel_seconds
from tosa_cupy_backend.schedule.guards import LOOP_START

Inputs = Iterable[tuple[Place, Sequence[Any]]]
Work = Callable[[], None]
Recorder = Callable[[Sequence[Computation]], Work]
Part = Work | Loop | Branch
FEWEST_QUEUED_TRIPS, MOST_QUEUED_TRIPS = 2, 64


def _recorded(steps: Sequence[Step], record: Recorder) -> list[Part]:
    """The steps, with each run of kernels as one piece of work."""
    parts: list[Part] = []
    for are_kernels, group in itertools.groupby(steps, lambda step: isinstance(step, Computation)):
        if are_kernels:
            parts.append(record([step for step in group if isinstance(step, Computation)]))
        else:
            parts += [step for step in group if not isinstance(step, Computation)]
    return parts


class Runner:
    """A loaded plan with its control flow, which the host runs unless it is guarded."""

    def __init__(self, plan: Plan, device: Device, options: Options) -> None:
        self.plan, self.loaded = plan, device.load(plan)
        self._failure = Place.of(plan.failure)
        self._last_trips: dict[Loop, int] = {}
        blocks = plan.program.steps, plan.program.commit, plan.program.rollback
        self._work, self.commit, self._rollback = (self._sequence(each, self.loaded.record) for each in blocks)
        self._device, self._options, self._trips, self._is_unfinished = device, options, 0, False

    def start(self, inputs: Inputs, work: Work | None = None, staged: Iterable[tuple[Place, Array]] = ()) -> None:
        """Queues a run. `staged` inputs are in the device's staging memory already."""
        self._recover()
        self._is_unfinished, self._trips = True, 0
        for place, arrays in inputs:
            self.loaded.write(place, arrays)
        for place, memory in staged:
            self.loaded.write_staged(place, memory)
        (work or self._work)()

    def finish(self, places: Sequence[Place], on_device: Collection[Place] = ()) -> list[list[Any]]:
        arrays = self._read(places, on_device)
        self._is_unfinished = False
        return arrays

    def rollback(self) -> None:
        self._recover()
        self._rollback()

    def profile(self, inputs: Inputs) -> list[KernelTime]:
        """A kernel in a loop is timed on its first trip, and counted on each. Gates are left out."""
        seconds: dict[Computation, float] = {}
        counts: Counter[Computation] = Counter()
        recorded = functools.cache(lambda kernel: self.loaded.record([kernel]))

        gates = set(self.plan.guards.gates.values())

        def timed(kernels: Sequence[Computation]) -> None:
            for kernel in kernels:
                if (guard := self.plan.guards.of.get(kernel)) and not self._value(guard.buffer, guard.offset):
                    continue
                if kernel in seconds or kernel in gates:
                    recorded(kernel)()
                else:
                    seconds[kernel] = kernel_seconds(self.loaded, kernel, self._device)
                counts[kernel] += 1

        self.start(inputs, self._sequence(self.plan.program.steps, lambda ks: functools.partial(timed, ks)))
        self.finish([])
        launches = self.plan.launches
        return [
            KernelTime(launches[k].label, launches[k].operators, each * counts[k], work_of(k), counts[k])
            for k, each in seconds.items()
        ]

    def _recover(self) -> None:
        """A run that failed or was given up may have left work queued and the failure flag set."""
        if self._is_unfinished:
            self.loaded.read([])
            self.loaded.write(self._failure, [self.plan.failure.data])
            self._is_unfinished = False

    def _read(self, places: Sequence[Place], on_device: Collection[Place] = ()) -> list[list[Any]]:
        """Waits for the device, and raises if a check has failed."""
        if not self.plan.checks:
            return self.loaded.read(places, on_device)
        (flag,), *arrays = self.loaded.read([self._failure, *places], on_device)
        if flag[0] != NO_FAILURE:
            raise self.plan.checks[flag[0]].error()
        return arrays

    def _sequence(self, steps: Sequence[Step], record: Recorder) -> Work:
        guards = self.plan.guards
        parts = _recorded(guards.launches(steps), record)
        blocks: dict[Loop | Branch, list[list[Part]]] = {}
        for step in all_steps(steps):
            if isinstance(step, Loop) and step in guards.gates:
                trip = [guards.gates[step], *step.body, *step.test]
                blocks[step] = [_recorded(guards.launches(block), record) for block in (step.test, trip)]
            elif isinstance(step, Loop | Branch) and step not in guards.gates:
                blocks[step] = [_recorded(guards.launches(block), record) for block in step.blocks]

        def run(parts: Sequence[Part]) -> Recursive[None]:
            for part in parts:
                if isinstance(part, Branch):
                    yield run(blocks[part][0 if self._value(part.condition) else 1])
                elif isinstance(part, Loop) and part in guards.gates:
                    test, trip = blocks[part]
                    self.loaded.write(Place.of(guards.flags[part]), [LOOP_START])
                    yield run(test)
                    for count in self._queued_trips(part):
                        yield run(trip * count)
                elif isinstance(part, Loop):
                    test, body = blocks[part]
                    yield run(test)
                    while self._value(part.condition):
                        self._require_another_trip(part)
                        self._trips += 1
                        yield run(body + test)
                else:
                    part()

        return lambda: trampoline(run(parts))

    def _queued_trips(self, loop: Loop) -> Iterator[int]:
        """How many trips to queue before each wait: first as many as last time, and then as many as so far."""
        places = [Place.of(loop.condition), Place.of(self.plan.guards.flags[loop])]
        before, wanted = self._trips, self._last_trips.get(loop, FEWEST_QUEUED_TRIPS)
        while True:
            yield min(wanted, MOST_QUEUED_TRIPS, self._options.max_loop_trips - self._trips)
            (condition,), (flags,) = self._read(places)
            self._last_trips[loop] = made = int(flags[1])
            self._trips, wanted = before + made, max(made, FEWEST_QUEUED_TRIPS)
            if not condition[0]:
                return
            self._require_another_trip(loop)

    def _require_another_trip(self, loop: Loop) -> None:
        if self._trips >= self._options.max_loop_trips:
            raise self._options.too_many_trips(loop.operator)

    def _value(self, buffer: Buffer, at: int = 0) -> int:
        return int(self._read([Place.of(buffer)])[0][0][at])
