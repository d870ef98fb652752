"""Lets the device decide short loops and branches, so that the host need not wait for each condition.

Every launch inside one is queued whatever the condition, and returns at once unless its guard, a flag, is set. A gate
is the one-thread kernel that sets those flags. Unlike conditional graph nodes, this needs nothing that CuPy lacks.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tosa_core.ir import (
    Branch,
    Buffer,
    Compilation,
    Computation,
    Expr,
    FastPath,
    Kernel,
    Loop,
    Program,
    Step,
    Store,
    View,
    all_steps,
    load,
    select,
)

# A launch that is not needed still takes a microsecond or two, so longer loops and branches are left to the host.
MAX_LOOP_STEPS, MAX_BRANCH_STEPS = 48, 16
MAX_FORCED_STEPS = 128  # this bounds how deep they nest
LOOP_START = np.array([1, 0], np.int64)  # a loop's flags before its first test: its guard, and its trips so far


class Guards:
    """`failure` holds `no_failure` until a check fails, after which a loop makes no more trips."""

    def __init__(self, program: Program, failure: Buffer, no_failure: int, compilation: Compilation) -> None:
        self.gates: dict[Loop | Branch, Kernel] = {}
        self.flags: dict[Loop | Branch, Buffer] = {}
        self.of: dict[Computation, View] = {}
        self._is_sound = load(_element(failure, 0)).equals(no_failure)
        for step in program.all_steps():
            if isinstance(step, Loop | Branch) and step not in self.gates and _suits(step, compilation):
                self._guard(step, None)
        compilation.count(FastPath.GUARDED_LAUNCHES, len(self.gates))

    def launches(self, steps: Sequence[Step]) -> list[Step]:
        """The steps, with each guarded branch as its gate and both its sides."""
        found: list[Step] = []
        for step in steps:
            if isinstance(step, Branch) and step in self.gates:
                found += self.gates[step], *self.launches(step.then + step.otherwise)
            else:
                found.append(step)
        return found

    def _guard(self, step: Loop | Branch, outer: View | None) -> None:
        # Guards start set, so that tuning times each launch in full.
        flags = self.flags[step] = Buffer(LOOP_START.dtype, 2, data=np.ones_like(LOOP_START), opaque=True)
        first, second, holds = _element(flags, 0), _element(flags, 1), _is_set(_element(step.condition, 0))
        if isinstance(step, Loop):
            goes_on = select(holds & self._is_sound, 1, 0)
            values, guards = (goes_on, load(second) + goes_on), (first, first)
        else:
            reached = load(outer) if outer else 1
            values, guards = (select(holds, reached, 0), select(holds, 0, reached)), (first, second)
        self.gates[step] = Kernel((1,), [Store(load(first), values[0]), Store(load(second), values[1])])
        for block, guard in zip(step.blocks, guards, strict=True):
            for inner in block:
                if isinstance(inner, Computation):
                    self.of[inner] = guard
                else:
                    self._guard(inner, guard)


def _suits(step: Loop | Branch, compilation: Compilation) -> bool:
    inside = list(itertools.islice(all_steps([*step.blocks[0], *step.blocks[1]]), MAX_FORCED_STEPS + 1))
    if len(inside) > MAX_FORCED_STEPS or any(isinstance(each, Loop) for each in inside):
        return False
    most = MAX_LOOP_STEPS if isinstance(step, Loop) else MAX_BRANCH_STEPS
    return compilation.wants(FastPath.GUARDED_LAUNCHES, len(inside) <= most)


def _element(buffer: Buffer, at: int) -> View:
    return View(buffer, (1,), (0,), at)


def _is_set(flag: View) -> Expr:
    return ~load(flag).equals(0)
