"""Takes a graph through the schedule and LLVM to a plan: machine code, memory, and the driver's table of steps."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence

from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.host.aligned import SLACK, aligned
from tosa_core.host.snapshots import ConstantPages
from tosa_core.ir import (
    ArenaPlan,
    Buffer,
    Compilation,
    Computation,
    FastPath,
    Kernel,
    Loop,
    Program,
    Step,
    all_steps,
    plan_arena,
    work_of,
)
from tosa_core.plugin import Graph, Operator, Options
from tosa_jit_backend.llvm.calls import Call, Operand
from tosa_jit_backend.llvm.compiler import Compiler
from tosa_jit_backend.llvm.emitter import emit
from tosa_jit_backend.runtime.driver import BUDGET
from tosa_jit_backend.runtime.plan import Plan, Row, is_brief, named_operators, with_slack
from tosa_jit_backend.runtime.structures import StepKind
from tosa_jit_backend.schedule.operand_types import BORROWED_BYTES
from tosa_jit_backend.schedule.scheduler import Schedule, schedule_program
from tosa_jit_backend.schedule.threads import CHUNKS_A_THREAD, chunk_counts
from tosa_jit_backend.target import Machine

STEP_COST = 1 << 10  # in multiply-adds
SPARE_ARENA_BYTES = 16 << 20  # what threads may add to the arena, to keep to their own bytes


def make_plan(graph: Graph, options: Options, machine: Machine, compiler: Compiler) -> Plan:
    """The compiler has been given the driver, which is a plan's first object."""
    compilation, calls = Compilation(options), dict[Computation, Call]()
    pages = ConstantPages(graph)

    def write(computation: Computation, schedule: Schedule) -> None:
        """Each function goes on as soon as it is written, so that LLVM works while Python does."""
        call = calls[computation] = emit(schedule, machine, compilation)
        compiler.add(call)
        pages.release(sum(buffer.nbytes for buffer, _ in call.operands if buffer.data is not None))

    program = schedule_program(graph, machine, compilation, write)
    compiler.flush()
    table = _Table(graph, compilation, calls)
    starts_of_parts = [table.add_part(steps) for steps in (program.steps, program.commit, program.rollback)]
    arena, borrowed = _arena(program, options), _borrowed(program, compilation)
    constants = {buffer: with_slack(buffer.data) for buffer in dict(table.operands) if buffer.data is not None}
    starts = {buffer: (0, offset) for buffer, offset in arena.offsets.items()}
    starts |= {buffer: (area, 0) for area, buffer in enumerate((*constants, *borrowed), 1)}
    scratch, pitch = aligned(arena.size), max((call.scratch_bytes for call in calls.values()), default=0)
    threads = options.threads if any(row.chunks > 1 for row in table.rows) else 1
    return Plan(
        layout=arena.layout(program)._replace(size=scratch + threads * pitch + SLACK),
        rows=table.rows,
        endings=starts_of_parts[1:],
        operands=[(starts[b][0], starts[b][1] + element * b.dtype.itemsize) for b, element in table.operands],
        borrowed=[*borrowed.values()],
        scratch=scratch,
        scratch_pitch=pitch,
        fast_paths=dict(compilation.uses),
        constants=[*constants.values()],
        objects=compiler.objects(),
    )


def listings(graph: Graph, options: Options, machine: Machine) -> dict[str, bytes]:
    """Each function's LLVM text, and the program at each stage."""
    compilation, calls = Compilation(options), list[Call]()
    schedule_program(graph, machine, compilation, lambda _, each: calls.append(emit(each, machine, compilation)))
    return {
        f"{at:03}_{call.symbol}.ll": call.listing().encode() for at, call in enumerate(calls)
    } | compilation.listings


class _Table:
    def __init__(self, graph: Graph, compilation: Compilation, calls: dict[Computation, Call]) -> None:
        self.rows: list[Row] = []
        self.operands: list[Operand] = []
        self._compilation, self._calls = compilation, calls
        self._numbers = {_identity(operator): at for at, operator in enumerate(named_operators(graph))}

    def add_part(self, steps: Sequence[Step]) -> int:
        """Adds steps that the driver runs to their end, and returns their first row."""
        first = len(self.rows)
        trampoline(self._add_steps(steps))
        if not first:  # a commit and a rollback are not worth waking threads for
            has_loops = any(row.kind == StepKind.TRIP for row in self.rows)
            counts = chunk_counts(
                [(row.cost, row.extent if row.symbol else 1) for row in self.rows],
                has_loops,
                is_brief(self.rows),
                self._compilation,
            )
            self.rows = [row._replace(chunks=count) for row, count in zip(self.rows, counts, strict=True)]
        self.rows.append(Row(StepKind.END))
        return first

    def _add_steps(self, steps: Sequence[Step]) -> Recursive[None]:
        for step in steps:
            if isinstance(step, Computation):
                self._add_call(step, self._calls[step])
            elif isinstance(step, Loop):
                start = len(self.rows)
                yield self._add_steps(step.test)
                leave = self._add_jump(step.condition)
                yield self._add_steps(step.body)
                loop = self._numbers[step.operator]
                self.rows.append(Row(StepKind.TRIP, extent=start, cost=STEP_COST, operators=(loop,)))
                self._land(leave)
            else:
                to_otherwise = self._add_jump(step.condition)
                yield self._add_steps(step.then)
                to_end = self._add_jump()
                self._land(to_otherwise)
                yield self._add_steps(step.otherwise)
                self._land(to_end)

    def _add_jump(self, unless: Buffer | None = None) -> int:
        kind = StepKind.JUMP_UNLESS if unless else StepKind.JUMP
        self.rows.append(Row(kind, operands=len(self.operands), cost=STEP_COST))
        self.operands += [(unless, 0)] if unless else []
        return len(self.rows) - 1

    def _land(self, jump: int) -> None:
        self.rows[jump] = self.rows[jump]._replace(extent=len(self.rows))

    def _add_call(self, kernel: Computation, call: Call) -> None:
        slices, whole = self._slices(call), work_of(kernel)
        operators = tuple(self._numbers[_identity(operator)] for operator in kernel.operators)
        checks = tuple((self._numbers[check.operator], check.rule, check.illegal) for check in kernel.checks)
        for begin, end in slices:
            label = call.label if len(slices) == 1 else f"{call.label}, tasks {begin} to {end}"
            tasks, cost = end - begin, call.cost // len(slices)
            work = tasks, 1, min(cost + STEP_COST, BUDGET), begin
            report = label, operators, checks, whole if len(slices) == 1 else whole.times(tasks / call.tasks)
            self.rows.append(Row(StepKind.CALL, call.symbol, len(self.operands), *work, *report))
        self.operands += call.operands

    def _slices(self, call: Call) -> list[tuple[int, int]]:
        """A long kernel's tasks take several steps, since Ctrl-C is seen only between steps."""
        most = call.tasks // (self._compilation.options.threads * CHUNKS_A_THREAD)
        count = max(min(call.cost // BUDGET, most), 1)
        return list(itertools.pairwise(call.tasks * part // count for part in range(count + 1)))


def _arena(program: Program, options: Options) -> ArenaPlan:
    tight = plan_arena(program)
    by_size = plan_arena(program, by_size=True) if options.threads > 1 else tight
    return by_size if by_size.size <= tight.size + SPARE_ARENA_BYTES else tight


def _identity(operator: Operator) -> object:
    return operator.outputs[0] if operator.kind == "OUTPUT" else operator


def _borrowed(program: Program, compilation: Compilation) -> dict[Buffer, int]:
    """Large inputs that are only read, and large outputs that kernels write in full, each with its number."""
    ends = [*program.inputs, *program.outputs]
    endings = (step for step in all_steps([*program.commit, *program.rollback]) if isinstance(step, Kernel))
    uses = Counter([*ends, *program.state, *(buffer for kernel in endings for buffer in kernel.buffers())])
    written = {store.view.buffer for kernel in program.kernels() for store in kernel.stores}
    return {
        buffer: at
        for at, buffer in enumerate(ends)
        if uses[buffer] == 1 and not buffer.border and (buffer in written) == (at >= len(program.inputs))
        if compilation.takes(FastPath.BORROWED_ARRAYS, buffer.nbytes >= BORROWED_BYTES)
    }
