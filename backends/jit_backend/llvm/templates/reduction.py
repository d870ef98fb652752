"""The loops over a generic kernel's reduced axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tosa_core.ir import Expr, FastPath, Kind
from tosa_jit_backend.llvm.builder import ELEMENTS, FLOATS, Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.dots import wide_factor
from tosa_jit_backend.llvm.permuted_points import TransposingPoint
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, Point
from tosa_jit_backend.schedule.element_widths import sums_bytes
from tosa_jit_backend.schedule.loops.schedule import UNROLLED_NODES, UNROLLED_TAPS
from tosa_jit_backend.target import BF16, GRANULE_BYTES


class Reduction:
    """With `axis` an outer axis each lane has its own total; with the last reduced axis the lanes share one."""

    def __init__(self, context: Context, place: Place, axis: int, lanes: int, transposes: bool = False) -> None:
        self.context, self.fn, self.place, self.axis, self.lanes = context, context.fn, place, axis, lanes
        self.nodes = [node for node in context.nodes if node.op in ("reduce", "dot", "running_sum")]
        self._blocks: dict[Value, list[Value]] | None = {} if transposes else None
        self.along = axis >= len(place)
        is_full = self.along and lanes == context.machine.vector_bytes
        self._sums_bytes = is_full and sums_bytes(context.kernel, context.machine, context.compilation)
        context.compilation.count(FastPath.BYTE_SUMS, self._sums_bytes)

    def totals(self) -> dict[Expr, Value]:
        return self.finished(self.partial_totals(1))

    def partial_totals(self, most_lanes: int) -> list[Value]:
        """Along the reduced axis, vectors are halved until they have no more lanes than this."""
        totals = self._loops(self.place, [self.identity(node) for node in self.nodes])
        for at, node in enumerate(self.nodes):
            while self.along and (half := totals[at].lanes // 2) >= most_lanes:
                halves = (self.fn.shuffle(totals[at], range(first, first + half)) for first in (0, half))
                totals[at] = self.context.arithmetic.combine(_combiner(node), *halves)
        return totals

    def finished(self, totals: Sequence[Value]) -> dict[Expr, Value]:
        whole = self.context.arithmetic.whole
        return {n: whole(n, t) if n.kind is Kind.INT else t for n, t in zip(self.nodes, totals, strict=True)}

    def identity(self, node: Expr) -> Value:
        if self._sums_bytes:  # each term is counted from its least value
            start = self.context.parameters.number(
                node, node.args[0].lo * math.prod(self.context.kernel.reduced), "i32"
            )
            return self.fn.shuffle(start, [0, *[1] * (self.lanes // 4 - 1)], literal(0, "i32", 1))
        combine, bits = _combiner(node), node.work_bits
        top, bottom = (math.inf, -math.inf) if node.kind.is_float else ((1 << bits - 1) - 1, -(1 << bits - 1))
        number = {"add": 0, "mul": 1, "min": top, "max": bottom}.get(combine, math.nan)
        element = (
            ELEMENTS.get(node.kind if node.kind.is_float else node.args[0].kind)
            or f"i{max(bits, 32) if combine == 'add' else bits}"
        )
        return literal(number, element, self.lanes)

    def _loops(self, place: Place, totals: list[Value]) -> list[Value]:
        sides = (self.context.kernel.shape + self.context.kernel.reduced)[len(place) :]
        if (
            not self.along
            and math.prod(sides) * len(self.context.nodes) <= UNROLLED_NODES
            and math.prod(sides) <= UNROLLED_TAPS
        ) or not sides:
            for tap in itertools.product(*map(range, sides)):
                totals = self.step(_at(place, tap), totals)
            return totals
        step = self.lanes if len(place) == self.axis else 1
        with self.fn.loop(sides[0] // step, totals) as loop:
            start = loop.index if step == 1 or loop.index.number == 0 else self.fn.binary("mul", loop.index, step)
            loop.carried = self._loops([*place, Coordinate(start)], loop.carried)
        totals = loop.carried
        if sides[0] % step:
            fresh = vector_literal(tuple(lane >= step - sides[0] % step for lane in range(step)), "i1")
            totals = self.step(_at(place, [sides[0] - step]), totals, fresh)
        return totals

    def step(self, place: Place, totals: list[Value], fresh: Value | None = None) -> list[Value]:
        """Only the `fresh` lanes count, if it overlaps the step before."""
        point, arithmetic = Point(self.context, place, self.axis, self.lanes), self.context.arithmetic
        if self._blocks is not None:  # the last block of a row runs a little past its end
            point = TransposingPoint(
                self.context, place, self.axis, self.lanes, len(place) - 1, GRANULE_BYTES, self._blocks
            )
        point.known.update((n, t) for n, t in zip(self.nodes, totals, strict=True) if n.op == "running_sum")
        point.check(inside=True)
        if self._sums_bytes:
            return [self._with_bytes(point, n.args[0], t, fresh) for n, t in zip(self.nodes, totals, strict=True)]
        new = []
        for node, total in zip(self.nodes, totals, strict=True):
            values = [point.full(arg, total.bits) for arg in node.args]
            if node.param == "bf16":
                values = [wide_factor(self.fn, point.full(arg, 16), BF16) for arg in node.args]
            if node.op == "dot" and values[0].element in FLOATS:
                new.append(arithmetic.combine("fma", *values, total))
            else:
                term = arithmetic.combine("mul", *values) if node.op == "dot" else values[0]
                new.append(arithmetic.combine(_combiner(node), total, term))
        return [self.fn.select(fresh, a, b) for a, b in zip(new, totals, strict=True)] if fresh else new

    def _with_bytes(self, point: Point, term: Expr, total: Value, fresh: Value | None) -> Value:
        fn, zeros, intrinsic = self.fn, literal(0, "i8", self.lanes), self.context.machine.byte_sums
        assert intrinsic is not None
        least = self.context.parameters.number((term, "least"), term.lo, "i8")
        terms = fn.binary("sub", point.full(term, 8), fn.shuffle(least, [0] * self.lanes))
        sums = fn.call(
            intrinsic, literal(0, "i64", self.lanes // 8), fn.select(fresh, terms, zeros) if fresh else terms, zeros
        )
        return fn.binary("add", total, fn.cast("bitcast", sums, "i32"))


def totals_of_windows(context: Context, places: Sequence[Place], axis: int, lanes: int) -> list[dict[Expr, Value]]:
    """Those of neighbouring windows, in one loop over their rows."""
    windows = [Reduction(context, place, axis, lanes) for place in places]
    (height, width), count = context.kernel.reduced, len(windows[0].nodes)
    with context.fn.loop(height, [each.identity(node) for each in windows for node in each.nodes]) as row:
        totals = [row.carried[at * count :][:count] for at in range(len(windows))]
        for column, (at, window) in itertools.product(range(width), enumerate(windows)):
            totals[at] = window.step(_at([*window.place, Coordinate(row.index)], [column]), totals[at])
        row.carried = [total for each in totals for total in each]
    return [window.finished(row.carried[at * count :][:count]) for at, window in enumerate(windows)]


def totals_of_rows(context: Context, first: Place, axis: int, lanes: int, rows: int) -> dict[Expr, Value]:
    """A lane for each of some rows along the last outer axis. Their vectors share the shuffles that sum their lanes."""
    fn, kept = context.fn, []
    with fn.loop(rows) as row:
        reduction = Reduction(
            context, [*first[:-1], Coordinate(fn.binary("add", first[-1].variable, row.index))], axis, lanes
        )
        for partial in reduction.partial_totals(16):
            size = partial.lanes * partial.bits // 8
            kept.append((fn.scratch(rows * size), partial))
            fn.store(fn.indexed(kept[-1][0], row.index, size), partial)
    totals = []
    for node, (place, partial) in zip(reduction.nodes, kept, strict=True):
        # LLVM is slow to split a long vector, so they are no longer than the result or one row's.
        lanes = max(rows, partial.lanes)
        starts = range(0, rows * partial.lanes * partial.bits // 8, lanes * partial.bits // 8)
        parts = [fn.load(fn.moved(place, start), partial.element, lanes, here=True) for start in starts]
        while len(parts) > 1 or parts[0].lanes > rows:
            pairs = itertools.zip_longest(parts[::2], parts[1::2])
            parts = [context.arithmetic.combine(_combiner(node), *_alternate_lanes(fn, *pair)) for pair in pairs]
        totals.append(parts[0])
    return reduction.finished(totals)


def _alternate_lanes(fn: Function, first: Value, second: Value | None) -> list[Value]:
    return [fn.shuffle(first, range(parity, first.lanes * (2 if second else 1), 2), second) for parity in (0, 1)]


def _combiner(node: Expr) -> str:
    return str(node.param) if node.op == "reduce" else "add"


def _at(place: Place, constants: Sequence[int]) -> list[Coordinate]:
    return [*place, *(Coordinate(constant=each) for each in constants)]
