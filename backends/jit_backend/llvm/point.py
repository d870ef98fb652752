"""Evaluates a kernel's expressions at one place in its loops, for a vector of elements along one axis."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from tosa_core.ir import POSITIONS, Buffer, Compilation, Expr, FastPath, Kernel, Kind, Store, View, in_order
from tosa_core.plugin import Shape
from tosa_jit_backend.llvm.arithmetic import Arithmetic, resized, widened
from tosa_jit_backend.llvm.builder import Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.calls import Operands
from tosa_jit_backend.llvm.lookups import LANES, ByteTable, WordTable
from tosa_jit_backend.llvm.parameters import Parameters
from tosa_jit_backend.schedule.element_widths import least_bits
from tosa_jit_backend.schedule.loops.schedule import SHUFFLED_STRIDE
from tosa_jit_backend.target import Machine, NumpyType

ROWS_AHEAD = 12  # no more than the slack after a buffer holds, in any type


def element_type(dtype: NumpyType) -> str:
    return f"i{8 * dtype.itemsize}" if dtype.kind != "f" else "float" if dtype.itemsize == 4 else "double"


class Coordinate(NamedTuple):
    """A loop's variable plus a constant, kept apart so that neighbouring places share their address arithmetic."""

    variable: Value = literal(0)
    constant: int = 0
    # An outer axis and this one's side, if it counts on through that axis and does not wrap. A view that is evenly
    # spaced across both then moves with this coordinate alone.
    runs_on: tuple[int, int] | None = None

    def plus(self, steps: int) -> Coordinate:
        return Coordinate(self.variable, self.constant + steps, self.runs_on)


Place = Sequence[Coordinate]


def _linear(view: View, place: Place) -> tuple[Shape, tuple[Value, ...], int]:
    """An element's place in the buffer: a stride for each variable, the variables, and a constant."""
    variables, constants, running = zip(*place, strict=True)
    strides = list(view.strides)
    for stride, runs_on in zip(view.strides, running, strict=False):
        if runs_on:
            strides[runs_on[0]] -= stride * runs_on[1]
    return tuple(strides), variables, view.offset + sum(map(mul, strides, constants))


class Context:
    """One kernel's function, and the pointers that it is called with."""

    def __init__(self, kernel: Kernel, machine: Machine, compilation: Compilation) -> None:
        self.kernel, self.machine, self.fn, self.compilation = kernel, machine, Function(), compilation
        self.operands = Operands(self.fn)
        self._pointers: dict[tuple[Buffer, Shape, tuple[Value, ...]], Value] = {}
        self._bases: dict[tuple[Buffer, Shape], int] = {}
        self._tables: dict[Expr, tuple[ByteTable | WordTable, Value] | None] = {}
        self._in_scratch: dict[Buffer, Value] = {}
        self.nodes = kernel.nodes()
        self.least_bits = least_bits(self.nodes)
        self.parameters = Parameters(self.fn, self.nodes, self.operands, compilation)
        self.arithmetic = Arithmetic(self.fn, machine, self.least_bits, self.parameters.number)

    def keep_in_scratch(self, buffer: Buffer) -> None:
        """For a temporary that each thread has to itself. Its views must start at its first element."""
        self._in_scratch[buffer] = self.fn.scratch(buffer.nbytes)

    def table(self, gather: Expr) -> tuple[ByteTable | WordTable, Value] | None:
        """The table that shuffles can read in place of a gather, and its address."""
        if gather not in self._tables:
            kinds = ((ByteTable, FastPath.BYTE_TABLE), (WordTable, FastPath.WORD_TABLE))
            tables = ((kind.of(gather, self.machine), path) for kind, path in kinds)
            table = next((table for table, path in tables if table and self.compilation.takes(path)), None)
            self._tables[gather] = table and (
                table,
                self.address(View.of_array(table.entries.reshape(-1)), [Coordinate()]),
            )
        return self._tables[gather]

    def terms(self, strides: Shape, variables: Sequence[Value], unit: int = 1) -> list[Value]:
        """What the loops add to an address, from the term that changes least often."""
        axes = [(at, stride) for at, stride in zip(variables, strides, strict=False) if stride and at.number != 0]
        return [self.fn.binary("mul nsw", at, stride * unit) for at, stride in sorted(axes, key=lambda a: a[0].depth)]

    def offset(self, view: View, place: Place) -> Value:
        """An element's number in its buffer."""
        strides, variables, constant = _linear(view, place)
        terms = self.terms(strides, variables)
        return functools.reduce(functools.partial(self.fn.binary, "add"), terms, literal(constant))

    def address(self, view: View, place: Place) -> Value:
        return self.fn.moved(*self.address_parts(view, place))

    def address_parts(self, view: View, place: Place) -> tuple[Value, int]:
        """A pointer, and bytes past it."""
        fn, item = self.fn, view.buffer.dtype.itemsize
        strides, variables, constant = _linear(view, place)
        # Views a few steps apart share a pointer, and so a register.
        base = self._bases.setdefault((view.buffer, view.strides), view.offset)
        key = view.buffer, view.strides, variables
        if key not in self._pointers:
            pointer = self._in_scratch.get(view.buffer) or self.operands.pointer(view.buffer, base)
            self._pointers[key] = functools.reduce(fn.moved, self.terms(strides, variables, item), pointer)
        return self._pointers[key], (constant - base) * item


class Point:
    """A value that does not vary along `axis` has one lane.

    Unless it `hoists`, vectors are loaded where they are used: out of a loop that is short of registers, they would
    only be copied to the stack.
    """

    def __init__(self, context: Context, place: Place, axis: int, lanes: int, hoists: bool = True) -> None:
        self.hoists = hoists
        self.context, self.fn, self.place, self.axis, self.lanes = context, context.fn, place, axis, lanes
        self.known: dict[Expr, Value] = {}

    def value(self, root: Expr) -> Value:
        known = self.known
        for node in in_order([root], known.__contains__):
            if node not in known:
                known[node] = self._evaluate(node, [known[arg] for arg in node.args])
        return known[root]

    def full(self, node: Expr, bits: int | None = None) -> Value:
        """With all its lanes, and an integer in so many bits."""
        value = self.value(node)
        if bits and node.kind is Kind.INT:
            value = self.context.arithmetic.as_bits(value, bits)
        return widened(self.fn, value, self.lanes)

    def check(self, inside: bool) -> None:
        for number, check in enumerate(self.context.kernel.checks, 1):
            if check.inside == inside:
                self.fn.return_unless(self.value(check.holds), literal(number, "i32"))

    def stored_value(self, store: Store) -> Value:
        return self.full(store.value, 8 * store.view.buffer.dtype.itemsize)

    def store(self, store: Store) -> None:
        fn, value = self.fn, self.stored_value(store)
        pointer, rows = self._locate(store.target)
        stride = self._stride(store.view)
        if rows is None and (stride == 1 or self.lanes == 1):
            fn.store(pointer, value)
            return
        for lane, place in enumerate(self._lane_pointers(store.view, pointer, rows)):
            fn.store(place, fn.lane(value, lane))

    def finish(self) -> None:
        self.check(inside=False)
        for store in self.context.kernel.stores:
            self.store(store)

    def _stride(self, view: View) -> int:
        return view.strides[self.axis] if self.lanes > 1 and self.axis < len(view.strides) else 0

    def _evaluate(self, node: Expr, args: list[Value]) -> Value:
        if node.view is None:
            arithmetic = self.context.arithmetic
            return arithmetic.apply(node, args) if args else self.context.parameters.constant(node)
        if node.view.buffer is POSITIONS:
            return self._positions(node, node.view)
        if node.op == "gather" and args[0].lanes >= LANES and (found := self.context.table(node)):
            table, pointer = found
            if value := table.read(self.fn, node, pointer, self.known, self.context.parameters.number):
                if isinstance(table, ByteTable):
                    self._prefetch(table, pointer)
                return value
        dtype, value = node.view.buffer.dtype, self.read(node, node.view)
        if dtype.kind == "u":
            return self.fn.cast("zext", value, f"i{max(node.bits, self.context.least_bits, value.bits)}")
        return value

    def _prefetch(self, table: ByteTable, tables: Value) -> None:
        """A later row's table. Each layer has its own, so they come from far away, which one row cannot hide."""
        row = table.row
        if row is None or row.op != "load" or row.view is None or 1 not in row.view.strides:
            return
        axis = row.view.strides.index(1)
        place = [at.plus(ROWS_AHEAD * (number == axis)) for number, at in enumerate(self.place)]
        table.prefetch(self.fn, tables, Point(self.context, place, self.axis, 1).value(row))

    def _positions(self, node: Expr, view: View) -> Value:
        fn = self.fn
        first = fn.gathered([resized(fn, self.context.offset(view, self.place), max(node.bits, 32))])
        if not self._stride(view):
            return first
        steps = vector_literal(tuple(lane * self._stride(view) for lane in range(self.lanes)), first.element)
        return fn.binary("add", widened(fn, first, self.lanes), steps)

    def _locate(self, node: Expr) -> tuple[Value, Value | None]:
        """The first lane's pointer, and each lane's further offset in bytes where an index varies among them."""
        assert node.view is not None
        fn, pointer = self.fn, self.context.address(node.view, self.place)
        if node.op == "load":
            return pointer, None
        first, last, stride = node.param
        step = stride * node.view.buffer.dtype.itemsize
        index = self.value(node.args[0])
        reach = (max(-first, last) + 1) * max(abs(step), 1)
        index = resized(fn, index, 32 if index.lanes > 1 and index.bits <= 32 and reach < 1 << 31 else 64)
        for bound, name in ((first, "smax"), (last, "smin")):
            index = fn.overloaded(name, index, literal(bound, index.element, index.lanes))
        pointer, rows = fn.moved(pointer, -first * step), fn.binary("mul", index, step)
        return (fn.moved(pointer, fn.lane(rows, 0)), None) if rows.lanes == 1 else (pointer, rows)

    def _lane_pointers(self, view: View, pointer: Value, rows: Value | None) -> list[Value]:
        fn, step = self.fn, self._stride(view) * view.buffer.dtype.itemsize
        pointers = [fn.moved(pointer, lane * step) for lane in range(self.lanes)]
        return [fn.moved(each, fn.lane(rows, lane)) for lane, each in enumerate(pointers)] if rows else pointers

    def read(self, node: Expr, view: View) -> Value:
        fn, lanes, stride = self.fn, self.lanes, self._stride(view)
        element, (pointer, rows) = element_type(view.buffer.dtype), self._locate(node)
        if rows is None and stride == 0:
            return fn.load(pointer, element, 1)
        if rows is None and stride == -1:
            start = fn.moved(pointer, (1 - lanes) * view.buffer.dtype.itemsize)
            return fn.shuffle(fn.load(start, element, lanes), range(lanes)[::-1])
        if rows is None and 0 < stride <= SHUFFLED_STRIDE:
            run = fn.load(pointer, element, lanes * stride, here=not self.hoists)
            return fn.shuffle(run, range(0, lanes * stride, stride))
        if rows and not stride and rows.bits == 32 and view.buffer.dtype.itemsize <= 4 and lanes >= 8:
            words = self._hardware_gather(pointer, rows)
            if words:
                return fn.cast("bitcast" if element == "float" else "trunc", words, element)
        return fn.gathered([fn.load(each, element) for each in self._lane_pointers(view, pointer, rows)])

    def _hardware_gather(self, pointer: Value, rows: Value) -> Value | None:
        fn, zeros, scale = self.fn, literal(0, "i32", 8), literal(1, "i8")
        if "avx2" not in self.context.machine.features:
            return None
        parts = (fn.shuffle(rows, range(first, first + 8)) for first in range(0, rows.lanes, 8))
        name, every = "llvm.x86.avx2.gather.d.d.256", literal(-1, "i32", 8)
        return fn.concatenate([fn.call(name, zeros, zeros, pointer, part, every, scale) for part in parts])
