"""One native function of a program, and what it is called with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tosa_core.ir import Buffer
from tosa_jit_backend.llvm.builder import Function, Value

PARAMETERS = "ptr %operands, i64 %begin, i64 %end, ptr noalias align 64 %scratch"
Operand = tuple[Buffer, int]  # a buffer, and an element of it to point at


class Operands:
    """The pointers that a function is called with, in the order in which it first needs them."""

    def __init__(self, fn: Function) -> None:
        self._fn, self.slots = fn, dict[Operand, int]()

    def pointer(self, buffer: Buffer, element: int = 0) -> Value:
        slot = self.slots.setdefault((buffer, element), len(self.slots))
        return self._fn.load(self._fn.moved(Value("%operands", "ptr"), 8 * slot), "ptr")


class Call(NamedTuple):
    """`symbol(operands, begin, end, scratch)` runs those tasks. It returns 0, or a failed check's number from 1."""

    symbol: str  # a hash of the code, so equal kernels share theirs
    # Its definition, after those of all that it calls. Each maps to what stands for it once another object has it.
    source: dict[str, str]
    operands: list[Operand]
    tasks: int
    cost: int  # in multiply-adds
    label: str
    scratch_bytes: int  # for each thread

    @staticmethod
    def of(fn: Function, operands: Sequence[Operand], tasks: int, cost: int, label: str) -> Call:
        symbol, source = fn.defined("i32", PARAMETERS)
        return Call(symbol, source, list(operands), tasks, cost, label, fn.scratch_bytes)

    def listing(self) -> str:
        return "\n".join((f"; {self.label}", *self.source))
