"""Runs a launch. Of the threads that are ready, those furthest behind go first, so that they catch the others up."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sass import accesses, control, floats, integers, logic, matrices, warps  # noqa: F401  (they fill DECODERS)
from sass.errors import KernelError, UnsupportedError
from sass.instructions import Instruction
from sass.kernels import INSTRUCTION_BYTES
from sass.operands import predicate
from sass.threads import STACK_BYTES, WARP, ZERO, Threads, word

# Enough to spread the cost of each NumPy call, and few enough for the registers to stay in the CPU's cache.
THREADS_AT_ONCE = 16384
STACK_POINTER = 0x28  # its place in constant bank 0


class _Step(NamedTuple):
    guard: Callable | None
    run: Callable
    transfers: bool
    registers: list[int]  # those that it names, unless it is a wgmma


def launch(kernel, blocks, block_size, shared_bytes, arguments, *memories):
    """Runs a one-dimensional grid, whose arguments have 64 bits each, on these allocations of global memory."""
    at_once = max(THREADS_AT_ONCE // block_size, 1)
    for first in range(0, blocks, at_once):
        some = range(first, min(first + at_once, blocks))
        _run(kernel, _threads(kernel, some, block_size, shared_bytes, arguments, memories))


def count_instructions(kernel, block, block_size, shared_bytes, arguments, *memories):
    """Runs one block of a launch, and gives each instruction with the number of times that a warp issued it."""
    threads = _threads(kernel, range(block, block + 1), block_size, shared_bytes, arguments, memories)
    threads.issued = Counter()
    _run(kernel, threads)
    return [(Instruction(kernel, number), count) for number, count in threads.issued.items()]


def _threads(kernel, blocks, block_size, shared_bytes, arguments, memories):
    if block_size % WARP:
        raise UnsupportedError(f"a block of {block_size} threads has a partial warp")
    if 8 * len(arguments) != kernel.parameter_bytes:
        raise KernelError(f"{kernel.name} takes {kernel.parameter_bytes} bytes of arguments, not {8 * len(arguments)}")
    banks, start = _constant_banks(kernel, arguments), kernel.architecture.shared_start
    return Threads(blocks, block_size, banks, memories, range(start, start + shared_bytes))


def _constant_banks(kernel, arguments):
    """The word at each bank and offset."""
    descriptor = kernel.architecture.memory_descriptor
    banks = {(0, STACK_POINTER): word(STACK_BYTES), (0, descriptor): ZERO, (0, descriptor + 4): ZERO}
    parameters = np.array(arguments, np.uint64).tobytes()
    for bank, start, data in ((0, kernel.architecture.parameters, parameters), (2, 0, kernel.constants)):
        words = np.frombuffer(data, np.uint32).reshape(-1, 1)
        banks |= {(bank, start + 4 * at): value for at, value in enumerate(words)}
    return banks


@np.errstate(all="ignore")
def _run(kernel, threads):
    while threads.ready or threads.waiting:
        if not threads.ready:
            _release(kernel, threads)
        number = min(threads.ready)
        _advance(kernel, threads, number, threads.ready.pop(number))


def _release(kernel, threads):
    for number, wait in list(threads.waiting.items()):
        passing = wait.passing(threads)
        threads.send(passing, number + 1)
        if (left := wait.arrived & ~passing).any():
            threads.waiting[number] = wait._replace(arrived=left)
        else:
            del threads.waiting[number]
    if not threads.ready:
        raise KernelError(f"threads wait for ever, {' and '.join(_place(kernel, each) for each in threads.waiting)}")


def _advance(kernel, threads, number, running):
    """Runs these threads until they branch, wait or meet others."""
    apart = bool(threads.ready or threads.waiting)
    try:
        while True:
            guard, run, transfers, registers = kernel.steps.get(number) or _decode(kernel, number)
            if threads.issued is not None:
                threads.issued[number] += np.count_nonzero(running.reshape(-1, WARP).any(1))
            threads.active, threads.masked = running, apart
            holds = guard(threads) if guard else None
            if holds is not None and len(holds) > 1:
                threads.active = running & holds
                count = np.count_nonzero(threads.active)
                runs, threads.masked = count > 0, apart or count < np.count_nonzero(running)
            else:
                runs = holds is None or holds[0]
            if runs:
                if threads.accumulating:
                    matrices.require_awaited(threads, registers)
                run(threads)
                if transfers:
                    return threads.send(running & ~threads.active, number + 1)
            number += 1
            if number in threads.ready:
                return threads.send(running, number)
    except (KernelError, UnsupportedError) as error:
        raise type(error)(f"{error}, {_place(kernel, number)}") from None


def _decode(kernel, number):
    instruction = Instruction(kernel, number)
    guard = predicate(instruction.guard) if instruction.guard else None
    named = [] if instruction.opcode.endswith("GMMA") else re.findall(r"\bR(\d+)", kernel.listing[number])
    transfers = instruction.opcode in control.TRANSFERS
    kernel.steps[number] = _Step(guard, instruction.decode(), transfers, list(map(int, named)))
    return kernel.steps[number]


def _place(kernel, number):
    return f"at {number * INSTRUCTION_BYTES:#x} in {kernel.name}: {kernel.listing[number].strip()}"
