"""Brings together the computations that could follow one another in a chain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tosa_core.ir import Compilation, Computation, Kernel, Step, stages_of
from tosa_cupy_backend.schedule.matrix_operands import Product
from tosa_cupy_backend.schedule.members import MAX_MEMBERS, Member, as_member, link

MAX_RUN, MAX_PASSED = 32, 4  # the members that are weighed together, and the steps that they may be moved past


class _Run(NamedTuple):
    steps: list[Step]
    members: list[Member]  # none for a step that cannot be one


def gather_runs(block: list[Step], products: Mapping[Kernel, Product], compilation: Compilation) -> list[list[Member]]:
    """The longest runs of members that could be chained. Within the block, each moves down to its last member."""
    runs: list[_Run] = []
    for step in block:
        member = as_member(step, products)
        run = _Run([step], [member] if member else [])
        if member and (at := _extended(runs, member, compilation)) is not None:
            earlier = runs.pop(at)
            run = _Run(earlier.steps + run.steps, earlier.members + run.members)
        runs.append(run)
    block[:] = [step for run in runs for step in run.steps]
    return [run.members for run in runs if len(run.members) > 1]


def _extended(runs: list[_Run], member: Member, compilation: Compilation) -> int | None:
    """Which of the last few runs the member can follow, if any."""
    for at in reversed(range(len(runs))[-MAX_PASSED - 1 :]):
        earlier, between = runs[at].members, (step for run in runs[at + 1 :] for step in run.steps)
        path = link(earlier[1 - MAX_MEMBERS :], member) if 0 < len(earlier) < MAX_RUN else None
        if path and compilation.wants(path) and all(_can_pass(earlier, step) for step in between):
            return at
    return None


def _can_pass(run: Sequence[Member], step: Step) -> bool:
    if not isinstance(step, Computation):
        return False
    written = {store.view.buffer for stage in stages_of(step) for store in stage.stores}
    ours = {view.buffer for member in run for view in member.writes}
    return ours.isdisjoint(step.buffers()) and all(written.isdisjoint(member.step.buffers()) for member in run)
