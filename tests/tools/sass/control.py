"""Branches, calls and barriers."""

from typing import NamedTuple

import numpy as np

from sass.instructions import decodes
from sass.kernels import INSTRUCTION_BYTES
from sass.operands import always, match, plain, predicate
from sass.threads import WARP

ALL_LANES = 0xFFFFFFFF
# The steps of these decide where their active threads go next.
TRANSFERS = frozenset(("BRA", "CALL", "RET", "EXIT", "BAR", "BSYNC", "WARPSYNC"))
# These only order or wait for work that is already done here. Each has the modifiers that it is known with.
ORDERING = {
    "NOP": (),
    "YIELD": (),
    "DEPBAR": ("LE",),
    "LDGDEPBAR": (),
    "MEMBAR": ("ALL", "SC", "CTA", "GPU"),
    "ERRBAR": (),
    "CGAERRBAR": (),
    "CCTL": ("IVALL",),
    "FENCE": ("VIEW", "ASYNC", "S"),
}


class Wait(NamedTuple):
    """Threads go on once all the living members in their group of neighbours have arrived."""

    arrived: np.ndarray
    group: int
    barrier: str | None  # the convergence barrier that names the members, or None for all threads

    def passing(self, threads):
        members = threads.alive & threads.convergence[self.barrier] if self.barrier else threads.alive
        return self.arrived & ~threads.any_among(self.group, members & ~self.arrived)


@decodes(*ORDERING)
def order(instruction):
    instruction.ignore(*ORDERING[instruction.opcode])
    return lambda threads: None


def _split(instruction, conditions):
    """A function that gives the threads for which a leading predicate holds, and sends the others on."""
    holds = predicate(*conditions or ["PT"])

    def taking(threads):
        if not conditions:
            return threads.active
        threads.send(threads.active & ~holds(threads), instruction.number + 1)
        return threads.active & holds(threads)

    return taking


@decodes("BRA", "CALL")
def branch(instruction):
    """The caller has already put the return address in a register. `BRA.U` needs a whole warp to agree."""
    if instruction.opcode == "CALL":
        instruction.require("REL")
        instruction.require("NOINC")
    *conditions, address = instruction.expect(1, 2)
    taking, target = _split(instruction, conditions), instruction.target(address)
    if instruction.opcode == "BRA" and instruction.take("U"):

        def step(threads):
            willing = taking(threads)
            opposed = threads.any_among(WARP, threads.alive & ~willing)
            threads.send(willing & opposed, instruction.number + 1)
            threads.send(willing & ~opposed, target)

        return step
    return lambda threads: threads.send(taking(threads), target)


@decodes("RET")
def return_to_caller(instruction):
    instruction.require("REL")
    instruction.require("NODEC")
    source, base = instruction.expect(2)
    read, first = plain(source), instruction.target(base)

    def step(threads):
        offsets = threads.each(read(threads))
        for offset in np.unique(offsets[threads.active]):
            threads.send(threads.active & (offsets == offset), first + int(offset) // INSTRUCTION_BYTES)

    return step


@decodes("EXIT")
def finish(instruction):
    taking = _split(instruction, instruction.expect(0, 1))

    def step(threads):
        threads.alive = threads.alive & ~taking(threads)

    return step


@decodes("BSSY")
def start_convergence(instruction):
    barrier, _ = instruction.expect(2)

    def step(threads):
        others = threads.convergence.get(barrier, False) & ~threads.any_among(WARP, threads.active)
        threads.convergence[barrier] = threads.active | others

    return step


@decodes("BREAK")
def leave_convergence(instruction):
    *conditions, barrier = instruction.expect(1, 2)
    holds = predicate(*conditions or ["PT"])

    def step(threads):
        threads.convergence[barrier] = threads.convergence[barrier] & ~(threads.active & holds(threads))

    return step


def _wait(instruction, group=None, barrier=None):
    """A group of None is the block."""

    def step(threads):
        before = threads.waiting.get(instruction.number)
        arrived = threads.active | before.arrived if before else threads.active
        threads.waiting[instruction.number] = Wait(arrived, group or threads.block_size, barrier)

    return step


@decodes("BSYNC")
def converge(instruction):
    return _wait(instruction, WARP, *instruction.expect(1))


@decodes("WARPSYNC")
def synchronize_warp(instruction):
    (lanes,) = [hex(ALL_LANES)] if instruction.take("ALL") else instruction.expect(1)
    require_all_lanes, wait = always(lanes, ALL_LANES), _wait(instruction, WARP)

    def step(threads):
        require_all_lanes(threads)
        wait(threads)

    return step


@decodes("BAR")
def synchronize_block(instruction):
    instruction.require("SYNC")
    instruction.ignore("DEFER_BLOCKING")
    match("0x0", *instruction.expect(1))
    return _wait(instruction)
