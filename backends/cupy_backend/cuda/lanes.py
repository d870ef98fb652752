"""Evaluates a kernel's expressions for a few neighbouring elements at once, with vector loads and stores."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from tosa_core.ir import POSITIONS, Check, Expr, Kind, Store, View, in_order
from tosa_cupy_backend.cuda.code import Code, c_type, dot_product
from tosa_cupy_backend.cuda.primitives import expression, literal, value_type

VECTOR_BYTES = 16


class Lanes:
    """A thread's `count` elements along `axis`, from `coordinates` on. That axis starts at a multiple of the count.

    `known` nodes and the views `in_registers` are in variables already, which may depend on `lane`.
    """

    def __init__(
        self,
        code: Code,
        coordinates: Sequence[str],
        axis: int,
        count: int,
        known: Mapping[Expr, str] | None = None,
        in_registers: Mapping[View, str] | None = None,
    ) -> None:
        self._code, self._coordinates, self._axis, self._count = code, coordinates, axis, count
        self._in_registers = in_registers or {}
        self._names = dict(known or {})
        self._varying = set(self._names)
        self.vectors: dict[Expr, str] = {}  # the loads that are of whole vectors

    @contextlib.contextmanager
    def each(self, roots: Sequence[Expr], checks: Sequence[Check] = ()) -> Iterator[Mapping[Expr, str]]:
        """Opens the loop over `lane`, writes the checks and yields each root's value. Shared values are hoisted."""
        nodes = in_order([*(check.holds for check in checks), *roots], self._names.__contains__)
        later = [node for node in nodes if node not in self._names and not self._hoist(node)]
        with self._lane_loop():
            for node in later:
                self._define(node)
            for check in checks:
                self._code.require(check, self._names[check.holds])
            yield self._names

    def finish(self, stores: Sequence[Store], checks: Sequence[Check], kept: Mapping[View, Expr] | None = None) -> None:
        """Writes the checks and the stores. `kept` values go to their variables `in_registers`."""
        code, kept = self._code, kept or {}
        vectors = {store: code.name("out") for store in stores if not store.target.args and self._is_run(store.view)}
        values = {
            store: _unclamped(store) if store in vectors and self._count % 4 == 0 else store.value for store in stores
        }
        for store, name in vectors.items():
            element = c_type(store.view.buffer.dtype) if values[store] is store.value else "i32"
            code.line(f"Vector<{element}, {self._count}> {name};")
        roots = [*kept.values(), *(node for store in stores for node in (*store.target.args, values[store]))]
        with self.each(roots, checks) as names:
            for view, value in kept.items():
                code.line(f"{self._in_registers[view]} = {names[value]};")
            for store in stores:
                if store in vectors:
                    code.line(f"{vectors[store]}.at[lane] = {names[values[store]]};")
                else:
                    place = f"{code.pointer(store.view, writes=True)} + ({self._offset(store.target, by_lane=True)})"
                    code.line(f"write<{c_type(store.view.buffer.dtype)}>({place}, {names[store.value]});")
        for store, name in vectors.items():
            vector = name if values[store] is store.value else code.define("auto", f"saturated({name})", "out")
            if held := code.held.get(store.view.buffer):
                code.line(f"{held}::write(own_slot, {self._coordinates[self._axis]}, {vector});")
            if store.view.buffer is code.halo:
                element = f"{store.view.offset} + {self._offset(store.target)}"
                code.line(f"halo.write<{self._width(store.target)}>({element}, {vector});")
            if store.view.buffer not in code.local:
                place = f"{code.pointer(store.view, writes=True)} + ({self._offset(store.target)})"
                code.line(f"write_vector<{self._width(store.target)}>({place}, {vector});")

    def vector(self, node: Expr) -> str:
        """Loads the lanes of a node whose view runs along them."""
        assert node.view is not None
        if held := self._code.held.get(node.view.buffer):
            return self._code.define(
                "auto", f"{held}::read<{self._count}>(slot, {self._coordinates[self._axis]})", "in"
            )
        sizes, offset = f"<{self._count}, {self._width(node)}>", self._offset(node)
        if node.view.buffer is self._code.halo:
            return self._code.define("auto", f"halo.read{sizes}({node.view.offset} + {offset})", "in")
        return self._code.define("auto", f"read_vector{sizes}({self._code.pointer(node.view)} + ({offset}))", "in")

    def guarded_operand(self, node: Expr) -> str:
        """A node's value as the operand of a minimum or maximum, into which NVRTC must not fold a negation.

        The compiler finds negations in many disguises, such as `x * -4` and `x - (x + y)`, so only constants and what
        comes straight from memory are trusted not to be one.
        """
        view = node.view
        from_memory = view is not None and view.buffer is not POSITIONS and view not in self._in_registers
        trusted = node.kind is not Kind.INT or node.op == "const" or from_memory
        return self._names[node] if trusted else f"materialized({self._names[node]})"

    def _arguments(self, node: Expr) -> list[str]:
        names = [self._names[arg] for arg in node.args]
        if _may_be_fused(node):
            names[-2:] = map(self.guarded_operand, node.args[-2:])
        elif node.op == "shr" and node.work_bits <= 32 and _may_negate(node.args[0]):
            names[0] = f"before_shift({names[0]})"
        return names

    @contextlib.contextmanager
    def _lane_loop(self) -> Iterator[None]:
        if self._count == 1:
            with self._code.block(""):
                self._code.line("[[maybe_unused]] constexpr int lane = 0;")
                yield
        else:
            with self._code.loop("lane", self._count):
                yield

    def _hoist(self, node: Expr) -> bool:
        """Evaluates a node before the loop over lanes, if it can be."""
        view = node.view
        by_arguments = any(arg in self._varying for arg in node.args)
        if not by_arguments and not (view and (self._step(view) or view in self._in_registers)):
            self._define(node)
            return True
        self._varying.add(node)
        if (
            by_arguments
            or view is None
            or view.buffer is POSITIONS
            or view in self._in_registers
            or not self._is_run(view)
        ):
            return False
        vector = self.vector(node)
        self.vectors[node], self._names[node] = vector, f"({value_type(node)}){vector}.at[lane]"
        return True

    def _define(self, node: Expr) -> None:
        view = node.view
        if node.op == "const":
            self._names[node] = literal(node.param, node.kind)
            return
        if view is None:
            value = expression(node, self._arguments(node))
        elif view in self._in_registers:
            value = self._in_registers[view]
        elif view.buffer is POSITIONS:
            value = f"{view.offset} + {self._offset(node, by_lane=True)}"
        else:
            value = f"read({self._code.pointer(view)} + ({self._offset(node, by_lane=True)}))"
        self._names[node] = self._code.define(value_type(node), value)

    def _step(self, view: View) -> int:
        return view.strides[self._axis] if self._count > 1 else 0

    def _is_run(self, view: View) -> bool:
        return self._step(view) == 1

    def _width(self, node: Expr) -> int:
        """How many elements at a time are aligned for every thread."""
        assert node.view is not None
        steps = [stride for axis, stride in enumerate(node.view.strides) if axis != self._axis]
        steps += [node.param.stride] if node.args else []
        return math.gcd(self._count, VECTOR_BYTES // node.view.buffer.dtype.itemsize, node.view.offset, *steps)

    def _offset(self, node: Expr, by_lane: bool = False) -> str:
        assert node.view is not None
        names, strides = [*self._coordinates, "lane"], [*node.view.strides, self._step(node.view) * by_lane]
        if node.args:
            (index,), (first, last, stride) = node.args, node.param
            work = "i64" if index.bits > 32 or max(-first, last) >> 30 else "i32"
            row = f"clamp<{work}>({self._names[index]}, {literal(first, Kind.INT)}, {last})"
            names.append(f"(Index)({row} - {literal(first, Kind.INT)})" if first else f"(Index){row}")
            strides.append(stride)
        return dot_product(names, strides)


def _may_negate(node: Expr) -> bool:
    return node.op == "sub" or (node.op == "mul" and node.args[1].op == "const" and node.args[1].lo < 0)


def _may_be_fused(node: Expr) -> bool:
    """Whether a node could be part of a three-way minimum or maximum. The compiler turns some selects into those too.

    Clamps to a constant are in every epilogue, and are spared unless they follow their like.
    """
    if node.op not in ("min", "max", "select"):
        return False
    operands = [arg.op for arg in node.args[-2:]]
    return "const" not in operands or (node.op != "select" and (node.op in operands or "select" in operands))


def _unclamped(store: Store) -> Expr:
    """The stored value before its clamp to int8, which one instruction does along with the packing."""
    value = store.value
    for op, limit in (("min", 127), ("max", -128)) if store.view.buffer.dtype == "int8" else ():
        if value.op == op and value.args[1].lo == value.args[1].hi == limit and value.work_bits <= 32:
            value = value.args[0]
    return value
