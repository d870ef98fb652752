"""Writes one LLVM function as text.

A pure instruction is written once, in the outermost loop that has its operands. That is all the optimisation that
kernels need before instruction selection, so LLVM's slow middle passes are never run.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tosa_core.host.aligned import aligned
from tosa_core.ir import Kind

ELEMENTS = {Kind.BOOL: "i1", Kind.F32: "float", Kind.F64: "double"}
ELEMENT_BITS = {f"i{bits}": bits for bits in (1, 8, 16, 32, 64)} | {"half": 16, "bfloat": 16, "float": 32, "double": 64}
FLOATS = ("half", "float", "double")
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
STACK_BYTES = 256  # anything larger is kept off the stack, since the caller's may be small


class Value(NamedTuple):
    name: str
    element: str
    lanes: int = 0  # 0 for a scalar
    depth: int = 0  # how many loops it varies with
    number: float | None = None  # if it is a literal with this in every lane

    def named(self, name: str, depth: int) -> Value:
        """Another value of the same type."""
        return Value(name, self.element, self.lanes, depth)

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.element]

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell its type."""
        element = f"f{self.bits}" if self.element in FLOATS else self.element
        return f"v{self.lanes}{element}" if self.lanes else element

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}> {self.name}" if self.lanes else f"{self.element} {self.name}"


def literal(number: float, element: str = "i64", lanes: int = 0) -> Value:
    return _literal(struct.pack(">d", number) if element in FLOATS else int(number), element, lanes)


@functools.lru_cache(4096)
def _literal(number: int | bytes, element: str, lanes: int) -> Value:
    """A float comes as its bytes, which tell the two zeros apart."""
    if isinstance(number, bytes):
        text, (value,) = "0x" + number.hex().upper(), struct.unpack(">d", number)
    else:
        half = 1 << ELEMENT_BITS[element] - 1
        text = str(value := (number + half) % (2 * half) - half)
    return Value(f"splat ({element} {text})" if lanes else text, element, lanes, number=value)


@functools.lru_cache(1024)
def vector_literal(numbers: tuple[int, ...], element: str) -> Value:
    return Value(f"<{', '.join(str(literal(number, element)) for number in numbers)}>", element, len(numbers))


@dataclass
class CountedLoop:
    index: Value
    carried: list[Value]  # as the trip starts; the body replaces them, and after the loop they are the results


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Function:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}  # as `Call.source` has them
        self.scratch_bytes = 0  # that it needs at `%scratch`, which each thread has to itself
        self._scopes = [_Scope()]
        self._numbers = itertools.count()

    def body(self) -> str:
        return "\n".join(line if line.endswith(":") else "  " + line for line in self._scopes[0].lines)

    def defined(self, result: str, parameters: str) -> tuple[str, dict[str, str]]:
        """Its symbol, which is a hash so that equal functions share their code, and its source as `Call` has it."""
        body = f"{self.body()}\n  ret {'void' if result == 'void' else f'{result} 0'}"
        symbol = "kernel_" + hashlib.sha256(f"{parameters}{body}".encode()).hexdigest()[:16]
        head = f"{result} @{symbol}({parameters})"
        return symbol, {**self.declarations, f"define {head} {ATTRIBUTES} {{\n{body}\n}}\n": f"declare {head}"}

    @contextlib.contextmanager
    def subroutine(self, *args: Value | int) -> Iterator[tuple[Function, list[Value]]]:
        """Calls a new function, and yields it with its parameters. Kernels of other shapes can then share its code."""
        values = [arg if isinstance(arg, Value) else literal(arg) for arg in args]
        callee, parameters = Function(), [value.named(f"%p{at}", 0) for at, value in enumerate(values)]
        yield callee, parameters
        symbol, source = callee.defined("void", ", ".join(map(str, parameters)))
        self.declarations |= source
        self.do(f"call void @{symbol}({', '.join(map(str, values))})")

    def _declare(self, line: str) -> None:
        self.declarations[line] = line

    def do(self, line: str) -> None:
        self._scopes[-1].lines.append(line)

    def pure(self, text: str, element: str, lanes: int, *operands: Value, here: bool = False) -> Value:
        """With `here` it stays in the innermost loop, where instruction selection can fold it into its user."""
        depth = len(self._scopes) - 1 if here else 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        scope = self._scopes[depth]
        value = scope.known.get(text)
        if value is None:
            value = scope.known[text] = Value(f"%v{next(self._numbers)}", element, lanes, depth)
            scope.lines.append(f"{value.name} = {text}")
        return value

    def binary(self, instruction: str, a: Value, b: Value | int, here: bool = False) -> Value:
        b = b if isinstance(b, Value) else literal(b, a.element, a.lanes)
        element = "i1" if instruction[1:4] == "cmp" else a.element
        return self.pure(f"{instruction} {a}, {b.name}", element, a.lanes, a, b, here=here)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes, condition, a, b)

    def cast(self, instruction: str, value: Value, element: str) -> Value:
        if element == value.element:
            return value
        lanes = value.lanes * value.bits // ELEMENT_BITS[element] if instruction == "bitcast" else value.lanes
        return self.pure(f"{instruction} {value} to {Value('', element, lanes).type}", element, lanes, value)

    def call(self, name: str, result: Value, *args: Value) -> Value:
        """A pure intrinsic that returns the type of `result`."""
        self._declare(f"declare {result.type} @{name}({', '.join(arg.type for arg in args)})")
        return self.pure(
            f"call {result.type} @{name}({', '.join(map(str, args))})", result.element, result.lanes, *args
        )

    def overloaded(self, name: str, *args: Value) -> Value:
        return self.call(f"llvm.{name}.{args[0].suffix}", args[0], *args)

    def shuffle(self, value: Value, picks: Sequence[int], other: Value | None = None) -> Value:
        if other is None and list(picks) == list(range(value.lanes)):
            return value
        other = other or value.named("poison", value.depth)
        text = f"shufflevector {value}, {other}, {vector_literal(tuple(picks), 'i32')}"
        return self.pure(text, value.element, len(picks), value, other)

    def zipped(self, a: Value, b: Value, granule: int) -> list[Value]:
        """Lanes from each in turn: from the first half of every granule of so many, and then from the second."""
        starts = itertools.product(range(0, a.lanes, granule), range(granule // 2), (0, a.lanes))
        low = list(map(sum, starts))
        return [self.shuffle(a, [lane + half for lane in low], b) for half in (0, granule // 2)]

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Of equal parts. Unless their number is a power of two, the last one repeats to make it so."""
        while len(parts) > 1:
            pairs = itertools.zip_longest(parts[::2], parts[1::2], fillvalue=parts[-1])
            parts = [self.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
        return parts[0]

    def mask(self, flags: Value) -> Value:
        """A 64-bit integer with a bit for each lane."""
        whole = f"i{max(flags.lanes, 1)}"
        bits = self.pure(f"bitcast {flags} to {whole}", whole, 0, flags)
        return self.cast("zext", bits, "i64")

    def lane(self, vector: Value, lane: int) -> Value:
        return self.pure(f"extractelement {vector}, i32 {lane}", vector.element, 0, vector)

    def gathered(self, scalars: Sequence[Value]) -> Value:
        vector = Value("poison", scalars[0].element, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.pure(f"insertelement {vector}, {scalar}, i32 {lane}", *vector[1:3], vector, scalar)
        return vector

    def moved(self, pointer: Value, offset: Value | int) -> Value:
        """A pointer so many bytes on."""
        offset = offset if isinstance(offset, Value) else literal(offset)
        if offset.number == 0:
            return pointer
        return self.pure(f"getelementptr i8, {pointer}, {offset}", "ptr", 0, pointer, offset)

    def indexed(self, pointer: Value, index: Value, pitch: int) -> Value:
        """A pointer so many times `pitch` bytes on."""
        return self.moved(pointer, self.binary("mul", index, pitch)) if pitch and index.number != 0 else pointer

    def load(self, pointer: Value, element: str, lanes: int = 0, here: bool = False) -> Value:
        """Memory counts as unchanging, unless `here`."""
        return self.pure(
            f"load {Value('', element, lanes).type}, {pointer}, align 1", element, lanes, pointer, here=here
        )

    def store(self, pointer: Value, value: Value) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    def prefetch(self, pointer: Value) -> None:
        """Into the second cache, once for each value of the pointer."""
        self._declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        line, scope = f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 2, i32 1)", self._scopes[pointer.depth]
        if line not in scope.lines:
            scope.lines.append(line)

    def scratch(self, size: int) -> Value:
        if size <= STACK_BYTES:
            return self.pure(f"alloca i8, i32 {size}, align 64 ; {next(self._numbers)}", "ptr", 0)
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + aligned(size)
        return self.moved(Value("%scratch", "ptr"), start)

    def run(self, symbol: str, operands: Value, tasks: int, scratch: Value, earlier_checks: int) -> None:
        """Calls another kernel on all its tasks, and returns if it fails."""
        status = Value(f"%v{next(self._numbers)}", "i32", 0, len(self._scopes) - 1)
        self.do(f"{status.name} = call i32 @{symbol}({operands}, i64 0, i64 {tasks}, {scratch})")
        self.return_unless(self.binary("icmp eq", status, 0), self.binary("add", status, earlier_checks))

    def assembly(
        self, lines: Sequence[str], sums: Sequence[Value], spare: int, counters: int, pointers: Sequence[Value]
    ) -> list[Value]:
        """Updates x86 vectors in place. Operands are numbered: those, spare vectors, spare integers, the pointers."""
        name, depth, vectors = f"%v{next(self._numbers)}", len(self._scopes) - 1, len(sums) + spare
        result = "{" + ", ".join([sums[0].type] * vectors + ["i64"] * counters) + "}"
        register = "ymm" if sums[0].lanes * sums[0].bits == 256 else "zmm"
        places = [f"={{{register}{at}}}" for at in range(vectors)] + ["=&r"] * counters + ["r"] * len(pointers)
        places += [*map(str, range(len(sums))), "~{memory}", "~{flags}"]
        arguments = ", ".join(map(str, (*pointers, *sums)))
        self.do(f'{name} = call {result} asm sideeffect "{"; ".join(lines)}", "{",".join(places)}"({arguments})')
        for at in range(len(sums)):
            self.do(f"{name}.{at} = extractvalue {result} {name}, {at}")
        return [value.named(f"{name}.{at}", depth) for at, value in enumerate(sums)]

    @contextlib.contextmanager
    def when_changed(self, values: Sequence[Value]) -> Iterator[None]:
        """Runs its body the first time, and whenever these indices differ from what they were the last time."""
        last, differences = self.scratch(8 * len(values)), []
        for at, value in enumerate(values):
            place = self.moved(last, 8 * at)
            self._scopes[0].lines.append(f"store i64 -1, {place}")
            differences.append(self.binary("icmp ne", self.load(place, "i64", here=True), value))
            self.store(place, value)
        with self.when(functools.reduce(functools.partial(self.binary, "or"), differences)):
            yield

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Its body hands results on only through memory."""
        number = next(self._numbers)
        self._scopes.append(_Scope())
        yield
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [
            f"br {condition}, label %then{number}, label %after{number}",
            f"then{number}:",
            *body,
            f"br label %after{number}",
            f"after{number}:",
        ]

    def return_unless(self, holds: Value, status: Value) -> None:
        whole = f"i{max(holds.lanes, 1)}"
        mask = self.pure(f"bitcast {holds} to {whole}", whole, 0, holds)
        passed = self.pure(f"icmp eq {mask}, -1", "i1", 0, mask)
        number = next(self._numbers)
        self._scopes[-1].lines += [
            f"br {passed}, label %passed{number}, label %failed{number}",
            f"failed{number}:",
            f"ret {status}",
            f"passed{number}:",
        ]

    @contextlib.contextmanager
    def loop(
        self, stop: Value | int, carried: Sequence[Value] = (), start: Value | None = None
    ) -> Iterator[CountedLoop]:
        """Counts in ones, and makes at least one trip."""
        if stop == 1:
            yield CountedLoop(literal(0), list(carried))
            return
        number, depth = next(self._numbers), len(self._scopes)
        initial = [start or literal(0), *carried]
        phis = [value.named(f"%l{number}.{at}", depth) for at, value in enumerate(initial)]
        loop = CountedLoop(phis[0], phis[1:])
        self._scopes.append(_Scope())
        yield loop
        body = self._scopes.pop().lines
        # A call that does nothing hides the index from strength reduction, which takes a third of LLVM's time.
        self._declare("declare i64 @llvm.expect.i64(i64, i64)")
        body.insert(0, f"{phis[0].name} = call i64 @llvm.expect.i64(i64 %l{number}.count, i64 0)")
        phis[0] = Value(f"%l{number}.count", "i64")
        following = [f"%l{number}.next", *(value.name for value in loop.carried)]
        self._scopes[-1].lines += [
            f"br label %enter{number}",
            f"enter{number}:",
            f"br label %loop{number}",
            f"loop{number}:",
            *(
                f"{phi.name} = phi {phi.type} [{first.name}, %enter{number}], [{later}, %latch{number}]"
                for phi, first, later in zip(phis, initial, following, strict=True)
            ),
            *body,
            f"br label %latch{number}",
            f"latch{number}:",
            f"{following[0]} = add nuw nsw {phis[0]}, 1",
            f"%l{number}.more = icmp ne i64 {following[0]}, {stop.name if isinstance(stop, Value) else stop}",
            f"br i1 %l{number}.more, label %loop{number}, label %exit{number}",
            f"exit{number}:",
        ]
        loop.carried = [value._replace(depth=depth - 1) for value in loop.carried]
