"""The memory plan: one arena, in which buffers that are never live together share bytes."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tosa_core.contract.host_memory import HostMemory, Layout
from tosa_core.contract.options import Options
from tosa_core.graph import Graph
from tosa_core.graph.dtypes import Array
from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.host.aligned import SLACK, aligned
from tosa_core.ir.program import Computation, Loop, Program, Step
from tosa_core.ir.region import Region
from tosa_core.ir.views import Border, Buffer, View


class ArenaPlan(NamedTuple):
    size: int  # in bytes
    offsets: dict[Buffer, int]  # of every buffer that is not a constant

    def layout(self, program: Program) -> Layout:
        borders = {at: (each.size, list(each.border.value)) for each, at in self.offsets.items() if each.border}
        fills = [(at, count, element) for at, (count, element) in borders.items()]
        ends = (
            [self.offsets[each] for each in buffers] for buffers in (program.inputs, program.outputs, program.state)
        )
        return Layout(self.size, fills, *ends)


class HostArena(HostMemory):
    """A program's memory on the host, by buffer."""

    def __init__(self, program: Program, graph: Graph, options: Options) -> None:
        self.plan = plan_arena(program)
        super().__init__(self.plan.layout(program), graph, options)

    def memory(self, buffer: Buffer) -> Array:
        start = self.plan.offsets[buffer]
        return self.bytes[start : start + buffer.nbytes].view(buffer.dtype)

    def array(self, view: View) -> Array:
        return view.array(self.memory(view.buffer) if view.buffer in self.plan.offsets else None)


def plan_arena(program: Program, by_size: bool = False) -> ArenaPlan:
    """With `by_size`, only buffers of one size share bytes. Threads that divide each alike then keep to their own."""
    lifetimes = _lifetimes(program)
    # At equal times, buffers are born before any dies: a kernel's results never overlap its operands.
    events = [(time, dies, b) for b, span in lifetimes.items() for dies, time in enumerate(span)]
    heap, slots_size = _Heap(), 0
    spare_slots: defaultdict[Border | int, list[int]] = defaultdict(list)
    offsets: dict[Buffer, int] = {}
    for _, dies, buffer in sorted(events, key=lambda event: event[:2]):
        size = aligned(buffer.nbytes)
        kind = buffer.border or (size if by_size else None)
        if kind is None and dies:
            heap.release(offsets[buffer], size)
        elif kind is None:
            offsets[buffer] = heap.take(size)
        elif dies:
            spare_slots[kind].append(offsets[buffer])
        elif spare_slots[kind]:
            offsets[buffer] = spare_slots[kind].pop()
        else:
            offsets[buffer], slots_size = slots_size, slots_size + size
    offsets = {buffer: offset + (heap.top if buffer.border else 0) for buffer, offset in offsets.items()}
    return ArenaPlan(heap.top + slots_size + SLACK, offsets)


def place_locals(region: Region) -> ArenaPlan:
    """Where one tile keeps its local buffers. The largest go first, since a tile should stay in cache."""
    stages = {b: [at for at, stage in enumerate(region.stages) if b in stage.buffers()] for b in region.local}
    spans: dict[Buffer, range] = {}
    for buffer in sorted(stages, key=lambda b: (-b.nbytes, stages[b])):
        first, last = stages[buffer][0], stages[buffer][-1]
        taken = (span for other, span in spans.items() if stages[other][0] <= last and first <= stages[other][-1])
        spans[buffer] = first_fit(aligned(buffer.nbytes), taken)
    size = max((span.stop for span in spans.values()), default=0)
    return ArenaPlan(size + SLACK, {buffer: span.start for buffer, span in spans.items()})


def first_fit(size: int, taken: Iterable[range]) -> range:
    """The first run of so many bytes that meets none of those taken."""
    start = 0
    for span in sorted(taken, key=lambda each: each.start):
        if span.start < start + size:
            start = max(start, span.stop)
    return range(start, start + size)


def _lifetimes(program: Program) -> dict[Buffer, list[int]]:
    spans = {buffer: [0, 0] for buffer in (*program.inputs, *program.state)}
    clock = itertools.count(1)

    def touch(buffers: Sequence[Buffer]) -> set[Buffer]:
        time = next(clock)
        touched = [buffer for buffer in buffers if buffer.data is None]
        for buffer in touched:
            spans.setdefault(buffer, [time, time])[1] = time
        return set(touched)

    def visit(steps: Sequence[Step]) -> Recursive[set[Buffer]]:
        touched: set[Buffer] = set()
        for step in steps:
            if isinstance(step, Computation):
                touched |= touch(step.buffers())
            elif isinstance(step, Loop):
                start = next(clock)
                inside = (yield visit(step.test)) | touch([step.condition]) | (yield visit(step.body))
                touch([buffer for buffer in inside if spans[buffer][0] < start])  # the next trip needs them
                touched |= inside
            else:
                touched |= touch([step.condition]) | (yield visit(step.then)) | (yield visit(step.otherwise))
        return touched

    trampoline(visit([*program.steps, *program.commit, *program.rollback]))
    touch([*program.outputs, *program.state])
    return spans


class _Heap:
    """First fit, which keeps reusing the lowest and so the warmest addresses."""

    def __init__(self) -> None:
        self.top = 0
        self._gaps: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        for place, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.top:
                self._gaps[place : place + 1] = [(start + size, end)] if end - start > size else []
                self.top = max(self.top, start + size)
                return start
        self.top += size
        return self.top - size

    def release(self, start: int, size: int) -> None:
        end = start + size
        place = bisect.bisect(self._gaps, (start, end))
        if place < len(self._gaps) and self._gaps[place][0] == end:
            end = self._gaps.pop(place)[1]
        if place and self._gaps[place - 1][1] == start:
            place -= 1
            start = self._gaps.pop(place)[0]
        self._gaps.insert(place, (start, end))
