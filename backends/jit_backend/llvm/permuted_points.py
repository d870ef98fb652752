"""Points whose vectors are not runs along one axis, and so are put together with shuffles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tosa_core.ir import Expr, Store, View
from tosa_core.plugin import Shape
from tosa_jit_backend.llvm.arithmetic import widened
from tosa_jit_backend.llvm.builder import Function, Value
from tosa_jit_backend.llvm.point import Context, Place, Point, element_type
from tosa_jit_backend.schedule.loops.flat_lanes import lane_offsets, span_starts
from tosa_jit_backend.schedule.loops.schedule import SHUFFLED_STRIDE
from tosa_jit_backend.target import GRANULE_BYTES


class TransposingPoint(Point):
    """One of several copies along the axis `along`. An operand that is contiguous there is loaded once for them all."""

    def __init__(
        self,
        context: Context,
        place: Place,
        axis: int,
        lanes: int,
        along: int,
        copies: int,
        blocks: dict[Value, list[Value]],
    ) -> None:
        super().__init__(context, place, axis, lanes)
        self._along, self._copies, self._blocks = along, copies, blocks

    def read(self, node: Expr, view: View) -> Value:
        item, stride = view.buffer.dtype.itemsize, view.strides[self.axis]
        side = GRANULE_BYTES // item
        is_crossing = (
            node.op == "load" and view.strides[self._along : self._along + 1] == (1,) and abs(stride) > SHUFFLED_STRIDE
        )
        if not is_crossing or self._copies % side or self.lanes % side:
            return super().read(node, view)
        within = self.place[self._along].constant % side
        pointer, skip = self.context.address_parts(view, self.place)
        corner = self.fn.moved(pointer, skip - within * item)
        if corner not in self._blocks:
            self._blocks[corner] = self._transposed(corner, element_type(view.buffer.dtype), side, stride * item)
        return self._blocks[corner][within]

    def _transposed(self, corner: Value, element: str, side: int, pitch: int) -> list[Value]:
        """Each granule of a vector holds one row of a square. Interleaving halves log2(side) times transposes that."""
        fn, lanes, half = self.fn, self.lanes, side // 2
        rows = [fn.load(fn.moved(corner, row * pitch), element, side) for row in range(lanes)]
        vectors = [fn.concatenate(rows[first::side]) for first in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [each for a, b in pairs for each in fn.zipped(a, b, side)]
        return vectors


class FlatPoint(Point):
    """Each lane is its own `steps` from the place, along the last axes."""

    def __init__(self, context: Context, place: Place, axis: int, steps: Sequence[Shape]) -> None:
        super().__init__(context, place, axis, len(steps))
        self._steps = steps

    def read(self, node: Expr, view: View) -> Value:
        if not any(view.strides[self.axis :]):
            return super().read(node, view)
        fn, item, offsets = self.fn, view.buffer.dtype.itemsize, lane_offsets(view, self._steps)
        starts = span_starts(offsets, item)
        homes = [max(at for at, start in enumerate(starts) if start <= offset) for offset in offsets]
        within = [offset - starts[home] for offset, home in zip(offsets, homes, strict=True)]
        length, element = 1 << max(within).bit_length(), element_type(view.buffer.dtype)
        spans = [fn.load(self._address(view, start), element, length) for start in starts]
        return fn.shuffle(fn.concatenate(spans), [home * length + at for home, at in zip(homes, within, strict=True)])

    def store(self, store: Store) -> None:
        self.fn.store(self._address(store.view, lane_offsets(store.view, self._steps)[0]), self.stored_value(store))

    def _address(self, view: View, offset: int) -> Value:
        pointer, skip = self.context.address_parts(view, self.place)
        return self.fn.moved(pointer, skip + offset * view.buffer.dtype.itemsize)


class Piece(NamedTuple):
    place: Place
    real: int  # lanes; the others lie past the end of the row, and are not stored


class JoinedPoint(Point):
    """Vectors along the last axis, from any rows, side by side. Every view is contiguous or constant along that."""

    def __init__(self, context: Context, pieces: Sequence[Piece], lanes: int) -> None:
        super().__init__(context, pieces[0].place, len(pieces[0].place) - 1, lanes * len(pieces))
        self._pieces, self._lanes = pieces, lanes

    def read(self, node: Expr, view: View) -> Value:
        if not any(view.strides):
            return super().read(node, view)
        parts = [Point(self.context, place, self.axis, self._lanes).read(node, view) for place, _ in self._pieces]
        if len(set(parts)) == 1 == parts[0].lanes:
            return parts[0]
        return self.fn.concatenate([widened(self.fn, part, self._lanes) for part in parts])

    def store(self, store: Store) -> None:
        """Pieces that follow one another in memory are stored as one."""
        runs: list[tuple[Value, int, list[int]]] = []
        value, item = self.stored_value(store), store.view.buffer.dtype.itemsize
        if any(real < self._lanes for _, real in self._pieces):
            value = _fenced(self.fn, value)
        for at, (place, real) in enumerate(self._pieces):
            pointer, skip = self.context.address_parts(store.view, place)
            if not runs or (runs[-1][0], runs[-1][1] + len(runs[-1][2]) * item) != (pointer, skip):
                runs.append((pointer, skip, []))
            runs[-1][2].extend(range(at * self._lanes, at * self._lanes + real))
        for pointer, skip, lanes in runs:
            self.fn.store(self.fn.moved(pointer, skip), self.fn.shuffle(value, lanes))


def _fenced(fn: Function, value: Value) -> Value:
    """Hides which lanes are used. LLVM 22 can loop forever on a shuffle of 64 bytes, if it knows that some are not."""
    return fn.cast("bitcast", fn.overloaded("arithmetic.fence", fn.cast("bitcast", value, "float")), value.element)
