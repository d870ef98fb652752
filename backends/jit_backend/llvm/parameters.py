"""A kernel's constants. It loads its scales and offsets, so that layers of one shape can share their code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tosa_core.ir import Buffer, Compilation, Expr, FastPath, Kind
from tosa_jit_backend.llvm.builder import ELEMENTS, Function, Value, literal
from tosa_jit_backend.llvm.calls import Operands

# By primitive, the arguments whose values make no difference to the instructions.
PLAIN_ARGUMENTS = {"add": (1,), "mul": (1,), "fma": (1, 2), "scale": (1, 2)}
# The same, for integers of 32 bits. Narrower ones may saturate for nothing, or have no shift by a register.
PLAIN_FOR_WORDS = ("min", "max", "shr")
SLOT = np.dtype(np.int64)
# From what a number is for, the number and its type, to one lane that holds it.
Numbers = Callable[[Hashable, float, str], Value]


def _plain_arguments(node: Expr) -> tuple[int, ...]:
    is_word = node.op in PLAIN_FOR_WORDS and node.kind is Kind.INT and node.work_bits == 32
    return (1,) if is_word else PLAIN_ARGUMENTS.get(node.op, ())


def _rescales(node: Expr) -> bool:
    """Whether it is a step of a RESCALE, in any of its forms."""
    is_one_step = node.op == "fma" and node.args[0].op == "from_bits"
    return is_one_step or node.op == "scale" or (node.kind is Kind.INT and node.op in ("convert", "shr"))


class Parameters:
    def __init__(self, fn: Function, nodes: Sequence[Expr], operands: Operands, compilation: Compilation) -> None:
        self._fn, self._operands, self._buffer = fn, operands, Buffer(SLOT, 0)
        self._values: dict[Hashable, Value] = {}
        self._bytes = b""
        # A float kernel's constants are mostly the same in every layer.
        is_quantised = any(map(_rescales, nodes))
        uses = [(arg, at in _plain_arguments(node)) for node in nodes for at, arg in enumerate(node.args)]
        plain = {arg for arg, _ in uses if arg.op == "const"} - {arg for arg, is_plain in uses if not is_plain}
        self._loaded = plain if plain and compilation.takes(FastPath.SHARED_CODE, is_quantised) else set()

    @property
    def are_loaded(self) -> bool:
        return bool(self._loaded)

    def constant(self, node: Expr) -> Value:
        if node in self._loaded:
            return self.number(node, node.param, ELEMENTS.get(node.kind) or f"i{max(node.bits, 32)}")
        return literal(node.param, ELEMENTS.get(node.kind) or f"i{node.bits}", 1)

    def number(self, purpose: Hashable, number: float, element: str) -> Value:
        purpose = purpose, element, repr(number)
        if purpose not in self._values:
            fn, dtype = self._fn, {"float": np.float32, "double": np.float64}.get(element, np.int64)
            self._values[purpose] = fn.load(
                fn.moved(self._operands.pointer(self._buffer), len(self._bytes)), element, 1
            )
            self._bytes += np.array(number, dtype).tobytes().ljust(SLOT.itemsize, b"\0")
            self._buffer.size, self._buffer.data = len(self._values), np.frombuffer(self._bytes, SLOT)
        return self._values[purpose]
