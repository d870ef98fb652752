"""The state of some blocks that run together.

A value is an array with an element for each thread, or with one element that all threads share. Values are never
changed in place, so registers may share them.
"""

import functools
from typing import NamedTuple

import numpy as np

from sass.errors import KernelError

WARP = 32
STACK_BYTES = 4096
UNWRITTEN = 0xA5  # registers and shared memory do not start as zeros


class Memory(NamedTuple):
    address: int
    data: np.ndarray  # of bytes


def word(number):
    return np.array([number & 0xFFFFFFFF], np.uint32)


TRUE, FALSE, ZERO, JUNK = np.array([True]), np.array([False]), word(0), word(UNWRITTEN * 0x01010101)


class Threads:
    def __init__(self, blocks, block_size, banks, memories, shared):
        """`blocks` is a range of their numbers, and `shared` the range of each one's shared addresses."""
        self.blocks, self.block_size, self.count = blocks, block_size, len(blocks) * block_size
        self.banks, self.memories, self.shared = banks, memories, shared
        self.registers = {}  # predicates too, and uniform ones, which are held for each thread of their warp
        self.alive = np.ones(self.count, bool)
        self.active = self.alive  # those that run the present instruction
        self.masked = False  # whether any other is alive, and so must keep its registers
        self.ready = {0: self.alive}  # by the number of their next instruction
        self.waiting = {}  # by the number of the instruction at which they wait
        self.issued = None  # or a Counter of the warps that have issued each instruction
        # For the range of registers of each unfinished wgmma: the groups that each thread has committed since, or -1.
        self.accumulating = {}
        self.convergence = {}  # the members of each convergence barrier
        self.shared_stride = -(-shared.stop // 16) * 16
        self.shared_data = np.full(len(blocks) * self.shared_stride, UNWRITTEN, np.uint8)

    @functools.cached_property
    def number(self):
        return np.arange(self.count, dtype=np.uint32)

    @functools.cached_property
    def block(self):
        """Each thread's block, counted from the first of these."""
        return self.number // np.uint32(self.block_size)

    @functools.cached_property
    def stacks(self):
        return np.zeros(self.count * STACK_BYTES, np.uint8)

    def write(self, name, value):
        if self.masked:
            writing = self.any_among(WARP, self.active) if name[0] == "U" else self.active
            value = np.where(writing, value, self.registers.get(name, TRUE if value.dtype == bool else JUNK))
        self.registers[name] = value

    def each(self, value):
        """The value with an element for each thread."""
        return value if len(value) == self.count else np.repeat(value, self.count)

    def any_among(self, group, flags):
        """For each thread, whether any in its group of neighbours has the flag."""
        return np.repeat(flags.reshape(-1, group).any(1), group)

    def require_whole(self, group):
        if (self.any_among(group, self.active) != self.active).any():
            raise KernelError(f"only some of a group of {group} threads run an instruction that needs them all")

    def send(self, threads, number):
        """Makes these threads ready to go on from an instruction."""
        if np.count_nonzero(threads):
            self.ready[number] = self.ready[number] | threads if number in self.ready else threads
