"""The text of one kernel as it is written, and the launch that it becomes."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosa_core.ir import Buffer, Check, Kernel, View
from tosa_core.plugin import Operator
from tosa_cupy_backend.cuda.templates import BASICS, header

# Leaves room for the threads and tiles that overhang the end.
MAX_INT32_INDEX = (1 << 31) - (1 << 20)


class Source(NamedTuple):
    """A kernel's code. Addresses and check numbers are parameters, so like kernels have equal sources."""

    name: str
    text: str
    parameters: tuple[str, ...]  # their types
    headers: tuple[str, ...]

    def complete(self) -> str:
        return "\n".join((*map(header, self.headers), self.text))


class Pointer(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in elements


class Launch(NamedTuple):
    """A kernel with its grid. It takes the pointers and, if it has checks, the failure flag and the first's number."""

    source: Source
    label: str
    operators: tuple[Operator, ...]
    pointers: dict[Pointer, bool]  # whether it writes through each
    checks: list[Check]
    blocks: int
    threads: int
    shared_bytes: int
    cooperates: bool  # whether its threads wait for one another


def guarded(launch: Launch, guard: View) -> Launch:
    """The launch with a flag as its first parameter, without which it does nothing."""
    name, text, parameters, headers = launch.source
    kind, (before, _, after) = f"const {c_type(guard.buffer.dtype)}*", text.rpartition(f" {name}(")
    after = after.replace(") {\n", ") {\n  if (!read(guard)) return;\n", 1)
    source = Source(name, f"{before} {name}(\n    {kind} guard,{after}", (kind, *parameters), headers)
    return launch._replace(source=source, pointers={Pointer(guard.buffer, guard.offset): False, **launch.pointers})


def c_type(dtype: np.dtype[Any]) -> str:
    return {"f4": "float", "f8": "double"}.get(f"{dtype.kind}{dtype.itemsize}", f"{dtype.kind}{dtype.itemsize * 8}")


def dot_product(coordinates: Sequence[str], strides: Sequence[int]) -> str:
    pairs = zip(coordinates, strides, strict=False)
    terms = [name if stride == 1 else f"{name} * {stride}" for name, stride in pairs if stride and name != "0"]
    return " + ".join(terms) or "0"


def digits(number: str, sides: Sequence[int]) -> list[str]:
    """The coordinates of the element with this number, which is less than the product of the sides."""
    found = []
    for axis, side in enumerate(sides):
        step = math.prod(sides[axis + 1 :])
        digit = f"{number} / {step}" if step > 1 else number
        found.append("0" if side == 1 else digit if math.prod(sides[:axis]) == 1 else f"{digit} % {side}")
    return found


class Code:
    """Collects the lines, pointers and checks of one kernel."""

    def __init__(self, *kernels: Kernel) -> None:
        self._kernels = kernels
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()
        self._names: dict[Pointer, str] = {}
        self._pointers: dict[Pointer, bool] = {}
        self._checks: dict[int, tuple[int, Check]] = {
            id(check): (number, check) for number, check in enumerate(c for kernel in kernels for c in kernel.checks)
        }
        self.preamble: list[str] = []
        # Only a chain has buffers in shared memory.
        self.held: dict[Buffer, str] = {}  # those that are there by rows, each with the name of its `Held` type
        self.halo: Buffer | None = None  # the one that is there as the variable `halo`
        self.local: set[Buffer] = set()  # those that are not in the device's memory as well

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self._lines.append(text if text.startswith("#") else "  " * self._depth + text)

    def define(self, c_type: str, value: str, prefix: str = "v") -> str:
        name = self.name(prefix)
        self.line(f"const {c_type} {name} = {value};")
        return name

    @contextlib.contextmanager
    def block(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    @contextlib.contextmanager
    def loop(self, name: str, count: int, unroll: int | None = None) -> Iterator[str]:
        """Writes a loop and yields its counter. The loop is unrolled whole unless `unroll` says how far."""
        if count == 1:
            yield "0"
            return
        self.line(f"#pragma unroll {unroll or ''}".rstrip())
        with self.block(f"for (Index {name} = 0; {name} < {count}; ++{name})"):
            yield name

    def coordinates(self, number: str, sides: Sequence[int]) -> list[str]:
        return [digit if digit == "0" else self.define("Index", digit, "at") for digit in digits(number, sides)]

    def pointer(self, view: View | Buffer, writes: bool = False) -> str:
        """The parameter that points at the view's first element."""
        pointer = Pointer(view) if isinstance(view, Buffer) else Pointer(view.buffer, view.offset)
        assert pointer.buffer not in self.local, "a chain keeps this buffer only in shared memory"
        self._pointers[pointer] = self._pointers.get(pointer, False) or writes
        return self._names.setdefault(pointer, f"p{len(self._names)}")

    def require(self, check: Check, holds: str) -> None:
        self.line(f"require({holds}, failure, first_check + {self._checks[id(check)][0]});")

    def launch(
        self, name: str, blocks: int, threads: int, shared_bytes: int = 0, headers: Sequence[str] = (), label: str = ""
    ) -> Launch:
        parameters = {
            self._names[pointer]: f"{'' if writes else 'const '}{c_type(pointer.buffer.dtype)}* __restrict__"
            for pointer, writes in self._pointers.items()
        }
        if self._checks:
            parameters |= {"failure": "u32* __restrict__", "first_check": "u64"}
        bits = 32 if self._largest_index(blocks * threads) < MAX_INT32_INDEX else 64
        lines = [
            f"using Index = i{bits};",
            f"using Count = u{bits};",
            *self.preamble,
            "",
            f"KERNEL({threads}) {name}(" + ",".join(f"\n    {kind} {p}" for p, kind in parameters.items()) + ") {",
            *self._lines,
            "}\n",
        ]
        source = Source(name, "\n".join(lines), tuple(parameters.values()), (*BASICS, *headers))
        operators = tuple(dict.fromkeys(operator for kernel in self._kernels for operator in kernel.operators))
        label = ", ".join(kernel.label for kernel in self._kernels) + label
        checks = [check for _, check in self._checks.values()]
        return Launch(source, label, operators, self._pointers, checks, blocks, threads, shared_bytes, bool(headers))

    def _largest_index(self, threads: int) -> int:
        """A bound on every count, coordinate and offset."""
        counts = (math.prod(shape) for kernel in self._kernels for shape in (kernel.shape, kernel.reduced))
        return max(threads, *counts, *(pointer.buffer.nbytes for pointer in self._pointers))
