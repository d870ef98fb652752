"""Makes chains: launches in which each block takes its own rows through several computations, in shared memory.

That joins a convolution with the pool, depthwise or 1x1 convolutions after it, and the parts of attention.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tosa_core.ir import Buffer, Compilation, Computation, FastPath, Kernel, Program, Region, Step, stages_of
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.schedule.chain_layouts import LOAD_LATENCY, ChainLayout, lay_out, row_cycles
from tosa_cupy_backend.schedule.matrix_operands import Product
from tosa_cupy_backend.schedule.members import MAX_MEMBERS, Member, handed_over, link
from tosa_cupy_backend.schedule.runs import gather_runs
from tosa_cupy_backend.schedule.tiles import launch_cycles, tilings

MAX_CHAIN_NODES = 400  # this bounds the time to compile a chain
# Rough figures: the cycles between two launches of a graph, and the bytes that a multiprocessor's share of the
# device's memory moves in a cycle.
LAUNCH_CYCLES, MEMORY_RATE = 4000, 13
FORCED_CYCLES = 1e12  # what a forced link is taken to save


@dataclass(eq=False, slots=True, kw_only=True)
class Chain(Region):
    """As a region it has one tile, since a block's rows can run on from one row of an image to the next."""

    members: list[Computation]
    layouts: list[ChainLayout]  # the likeliest to be fastest first
    links: list[FastPath]


def find_chains(
    program: Program, products: Mapping[Kernel, Product], card: Card, compilation: Compilation
) -> list[Chain]:
    """The chains that are likely to pay. Their members become neighbours in the program, but are not yet joined."""
    if not (compilation.options.optimize and card.has_mma and products):
        return []
    cutter = _Cutter(program.users(), card, compilation)
    runs = (run for block in program.blocks() for run in gather_runs(block, products, compilation))
    return [chain for run in runs for chain in cutter.cut(run)]


def join_chains(program: Program, chains: Sequence[Chain], compilation: Compilation) -> None:
    becomes: dict[Step, list[Step]] = {member: [] for chain in chains for member in chain.members}
    for chain in chains:
        becomes[chain.members[0]] = [chain]
        for path in chain.links:
            compilation.count(path)
    for block in program.blocks():
        block[:] = [new for step in block for new in becomes.get(step, [step])]


class _Cutter:
    """Cuts a run into the chains and single launches that are likely to take the least time in all."""

    def __init__(self, users: Counter[Buffer], card: Card, compilation: Compilation) -> None:
        self._users, self._card, self._compilation = users, card, compilation

    def cut(self, run: list[Member]) -> list[Chain]:
        best: list[tuple[float, list[Chain]]] = [(0, [])]  # for each number of members from the start
        for end in range(1, len(run) + 1):
            choices = [(best[-1][0] + self._cycles_alone(run[end - 1]), best[-1][1])]
            for chain in self._chains_that_end(run[:end]):
                cycles, before = best[end - len(chain.members)]
                forced = sum(map(self._compilation.forces, chain.links)) * FORCED_CYCLES
                choices.append((cycles + chain.layouts[0].cycles + self._overhead(chain) - forced, [*before, chain]))
            best.append(min(choices, key=lambda choice: choice[0]))
        return best[-1][1]

    def _chains_that_end(self, run: list[Member]) -> Iterator[Chain]:
        for count in range(2, min(len(run), MAX_MEMBERS) + 1):
            members = run[-count:]
            steps = [member.step for member in members]
            stages = [stage for step in steps for stage in stages_of(step)]
            links = [path for at in range(1, count) if (path := link(members[:at], members[at]))]
            if len(links) < count - 1 or not any(member.product for member in members):
                continue
            if sum(len(stage.nodes()) for stage in stages) > MAX_CHAIN_NODES:
                return
            own = Counter(buffer for step in steps for buffer in step.buffers())
            local = {buffer for buffer in handed_over(members) if own[buffer] == self._users[buffer]}
            local.update(*(step.local for step in steps if isinstance(step, Region)))
            # Only the first member can have a halo, and then no one else may want its result.
            has_halo = links[0] is FastPath.CHAINED_HALOS
            if FastPath.CHAINED_HALOS in links[1:] or (has_halo and self._users[members[0].writes[0].buffer] > 2):
                continue
            if found := lay_out(members, has_halo, self._card, self._compilation):
                yield Chain((), stages, local, members=steps, layouts=found, links=links)

    def _cycles_alone(self, member: Member) -> float:
        if member.product and isinstance(member.step, Kernel):
            tiling = tilings(member.step, member.product, self._card, self._compilation)[0]
            cycles = launch_cycles(tiling, member.product, self._card)
        else:
            cycles = math.ceil(member.rows / self._card.multiprocessors) * row_cycles(member)
        return cycles + LOAD_LATENCY + self._overhead(member.step)

    def _overhead(self, launch: Computation) -> float:
        moved = sum(buffer.nbytes for buffer in launch.buffers())
        return LAUNCH_CYCLES + moved / MEMORY_RATE / self._card.multiprocessors
