"""A tile's innermost loop as x86 assembly.

A tile fills every register. Left to choose them, LLVM often spills the sums, and it takes longer to compile.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tosa_jit_backend.llvm.builder import Function, Value
from tosa_jit_backend.target import DotInstruction

BROADCASTS = {1: "vbroadcastss", 2: "vbroadcastsd", 4: "vbroadcastf32x4"}  # by the number of 32-bit words


class Stream(NamedTuple):
    """Addresses that move on together."""

    firsts: Sequence[tuple[Value, int]]  # at the first step: pointers, and bytes past them
    stride: int


class AssemblyLoop(NamedTuple):
    """A crossed one has two addresses for each row and each vector, one in each half of the depth."""

    dot: DotInstruction
    crossed: bool
    rows: Stream  # one group of each
    columns: Stream  # vectors
    ahead: Stream  # to prefetch
    steps: int
    copies: int  # of a step in the code; it divides `steps`
    taps: int = 1  # how many steps, `steps` apart, a trip takes together. Where rows then meet, they share a load.
    real_pixels: range | None = None  # the others, counted by row plus tap, are zeros

    def added(self, fn: Function, sums: Sequence[Value]) -> list[Value]:
        """The sums, row by row, after all the steps."""
        streams = [stream for stream in (self.columns, self.rows, self.ahead) if stream.firsts]
        spare = self.taps * len(self.columns.firsts) + (4 if self.crossed else 2 - self.dot.accumulates)
        pointers = list({pointer: None for stream in streams for pointer, _ in stream.firsts})
        names = (f"${number}" for number in range(len(sums) + spare + len(streams) + len(pointers)))
        totals, free, indices, bases = (
            [next(names) for _ in range(count)] for count in (len(sums), spare, len(streams), len(pointers))
        )
        loops = self.steps > self.copies
        lines = [*(f"xor {index}, {index}" for index in indices), *([".p2align 4", "1:"] if loops else [])]
        for copy in range(self.copies):
            columns, rows, *ahead = (
                [
                    f"{skip + (copy + tap * self.steps) * stream.stride}({bases[pointers.index(pointer)]},{index})"
                    for tap in range(self.taps)
                    for pointer, skip in stream.firsts
                ]
                for stream, index in zip(streams, indices, strict=True)
            )
            lines += [f"prefetcht1 {address}" for addresses in ahead for address in addresses]
            lines += [f"vmovups {address}, {register}" for address, register in zip(columns, free, strict=False)]
            write = _crossed_step if self.crossed else self._plain_step
            lines += write(totals, rows, free[: len(columns)], free[len(columns) :])
        if loops:
            lines += [f"add $${self.copies * s.stride}, {index}" for s, index in zip(streams, indices, strict=True)]
            lines += [f"cmp $${self.steps * self.columns.stride}, {indices[0]}", "jne 1b"]
        return fn.assembly(lines, sums, spare, len(streams), pointers)

    def _plain_step(self, totals: list[str], rows: list[str], columns: list[str], free: list[str]) -> list[str]:
        lines, spread, product = [], free[0], free[-1]
        vectors, users = len(columns) // self.taps, defaultdict[str, list[tuple[int, int]]](list)
        for number, address in enumerate(rows):
            tap, row = divmod(number, len(rows) // self.taps)
            if self.real_pixels is None or row + tap in self.real_pixels:
                users[address].append((tap, row))
        for address, uses in users.items():
            lines.append(f"{BROADCASTS[self.dot.parts]} {address}, {spread}")
            for (tap, row), vector in itertools.product(uses, range(vectors)):
                column, total = columns[tap * vectors + vector], totals[row * vectors + vector]
                lines.append(f"{self.dot.mnemonic} {column}, {spread}, {total if self.dot.accumulates else product}")
                lines += [] if self.dot.accumulates else [f"vpaddd {product}, {total}, {total}"]
        return lines


def _crossed_step(totals: list[str], rows: list[str], columns: list[str], free: list[str]) -> list[str]:
    """See crossing.py."""
    lines, (first, second, *others), vectors = [], free, len(columns) // 2
    for row in range(len(rows) // 2):
        lines += [f"vbroadcastss {rows[2 * row + half]}, {each}" for half, each in enumerate((first, second))]
        accumulate: list[str] = []
        for vector, total in zip(range(vectors), totals[row * vectors :], strict=False):
            a, b = (first, second) if vector == vectors - 1 else others
            adds = [f"vpaddw {first}, {columns[2 * vector + 1]}, {a}", f"vpaddw {second}, {columns[2 * vector]}, {b}"]
            # Where the registers allow, a product is added late: that keeps more of the pipes busy.
            lines += adds + accumulate if a == first else accumulate + adds
            lines.append(f"vpmaddwd {a}, {b}, {a}")
            accumulate = [f"vpaddd {a}, {total}, {total}"]
        lines += accumulate
    return lines
