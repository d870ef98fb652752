"""A program: kernels and regions in order, with loops and branches around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tosa_core.graph import Operator
from tosa_core.ir.kernel import Kernel
from tosa_core.ir.region import Region
from tosa_core.ir.views import Buffer


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `test`, and for as long as that leaves `condition` non-zero, `body` and `test` again."""

    operator: Operator
    test: list[Step]
    condition: Buffer
    body: list[Step]

    @property
    def blocks(self) -> tuple[list[Step], list[Step]]:
        return self.test, self.body


@dataclass(eq=False, slots=True)
class Branch:
    operator: Operator
    condition: Buffer
    then: list[Step]
    otherwise: list[Step]

    @property
    def blocks(self) -> tuple[list[Step], list[Step]]:
        return self.then, self.otherwise


Computation = Kernel | Region
Step = Kernel | Region | Loop | Branch


@dataclass(eq=False, slots=True)
class Program:
    """Inputs and outputs are whole buffers with the bytes of the graph's, in order. An output is never a constant.

    `state` lasts from call to call, and starts with the graph's own. After `steps` have run and the outputs have been
    read, `commit` brings it up to date. After a failure at any point in `steps`, `rollback` restores what they changed.
    Neither can fail, and running either again does no harm.
    """

    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
    state: list[Buffer] = field(default_factory=list)
    commit: list[Step] = field(default_factory=list)
    rollback: list[Step] = field(default_factory=list)

    def all_steps(self) -> Iterator[Step]:
        return all_steps([*self.steps, *self.commit, *self.rollback])

    def computations(self) -> list[Computation]:
        return [step for step in self.all_steps() if isinstance(step, Computation)]

    def kernels(self) -> list[Kernel]:
        """The stages of regions too."""
        return [kernel for step in self.computations() for kernel in stages_of(step)]

    def exposed(self) -> set[Buffer]:
        """The buffers that something other than a kernel reads or writes."""
        conditions = (step.condition for step in self.all_steps() if isinstance(step, Loop | Branch))
        return {*self.inputs, *self.outputs, *self.state, *conditions}

    def users(self) -> Counter[Buffer]:
        """How many kernels and regions use each buffer, and one more if it is exposed."""
        return Counter([*(buffer for step in self.computations() for buffer in step.buffers()), *self.exposed()])

    def replace_kernels(self, change: Callable[[Kernel], Sequence[Step]]) -> None:
        """Those outside regions."""
        for block in self.blocks():
            block[:] = [new for step in block for new in (change(step) if isinstance(step, Kernel) else (step,))]

    def blocks(self) -> list[list[Step]]:
        nested = (step.blocks for step in self.all_steps() if isinstance(step, Loop | Branch))
        return [self.steps, self.commit, self.rollback, *(block for blocks in nested for block in blocks)]


def stages_of(computation: Computation) -> list[Kernel]:
    return computation.stages if isinstance(computation, Region) else [computation]


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """In order, each loop and branch before the steps inside it."""
    waiting = list(reversed(steps))
    while waiting:
        yield (step := waiting.pop())
        if isinstance(step, Loop | Branch):
            waiting += reversed([*step.blocks[0], *step.blocks[1]])
