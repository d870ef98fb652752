"""The subroutines of a sparse product. They know nothing of a layer's shape, so layers share them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.ir import View
from tosa_jit_backend.llvm.builder import ELEMENT_BITS, Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.dots import dot_step
from tosa_jit_backend.llvm.point import element_type
from tosa_jit_backend.schedule.products.sparsity import GROUP
from tosa_jit_backend.target import CACHE_LINE, GRANULE_BYTES, DotInstruction

_Piece = tuple[Value, Value, Value]  # some values with those that are not zero first, their channels, and their mask


class Lists(NamedTuple):
    """Each segment has a record: its number of groups of entries, then their values, and then their channels."""

    dot: DotInstruction
    lanes: int  # of a vector of sums
    segment: int
    panels: int
    vectors: int  # of each panel

    @property
    def size(self) -> int:
        """Of a vector, in bytes."""
        return self.lanes * self.dot.sum_bytes

    @property
    def element(self) -> str:
        """Of both factors."""
        return element_type(self.dot.left)

    @property
    def channels_at(self) -> int:
        """The values may be followed by a group of zeros, and so may the channels."""
        return self.segment + 2 * GROUP

    @property
    def record_bytes(self) -> int:
        return 2 * self.segment + CACHE_LINE

    @property
    def columns(self) -> int:
        return self.panels * self.vectors * self.lanes

    @property
    def row_bytes(self) -> int:
        """Of one channel's weights, once they are laid out."""
        return self.columns * self.dot.right.itemsize

    def make(self, caller: Function, source: Value, records: Value, segments: Value, table: Value | None) -> None:
        """Each list has a group at least, since a loop must make a trip. With no `table`, the CPU compresses bytes."""
        arguments = source, records, segments, table or 0
        with caller.subroutine(*arguments) as (fn, (source, records, segments, given)), fn.loop(segments) as at:
            record, item = fn.indexed(records, at.index, self.record_bytes), self.dot.left.itemsize
            with fn.loop(self.segment // self.size, [literal(0)]) as vector:
                first, (count,) = fn.binary("mul", vector.index, self.size), vector.carried
                start = fn.indexed(fn.indexed(source, at.index, self.segment * item), first, item)
                loaded = fn.cast("trunc", fn.load(start, self.element, self.size), "i8")
                pieces = _by_table(fn, loaded, first, given) if table else _compressed(fn, loaded, first)
                for values, channels, mask in pieces:
                    for skip, entries in ((GROUP, values), (self.channels_at, channels)):
                        fn.store(fn.moved(fn.moved(record, count), skip), entries)
                    count = fn.binary("add", count, fn.overloaded("ctpop", mask))
                vector.carried = [count]
            (count,) = vector.carried
            for skip in (GROUP, self.channels_at):
                fn.store(fn.moved(fn.moved(record, count), skip), literal(0, "i8", GROUP))
            groups = fn.overloaded("umax", fn.binary("udiv", fn.binary("add", count, GROUP - 1), GROUP), literal(1))
            fn.store(record, fn.cast("trunc", groups, "i8"))

    def length(self, fn: Function, record: Value) -> Value:
        return fn.cast("zext", fn.load(record, "i8", here=True), "i64")

    def lay_out(self, caller: Function, packed: Packed, stored: str, weights: Value) -> None:
        """From the panels' groups of channels, to a row for each channel that `add` interleaves back into them."""
        group, granule = self.dot.group, GRANULE_BYTES // self.dot.right.itemsize
        by_channel = sorted(range(group * self.lanes), key=lambda lane: (lane // granule, lane % group))
        with caller.subroutine(*packed, weights) as (fn, given), fn.loop(self.segment // group) as step:
            first, panel_bytes, step_bytes, weights = given
            start = fn.moved(first, fn.binary("mul", step.index, step_bytes))
            sources = self._across(fn, start, panel_bytes, len(by_channel) * ELEMENT_BITS[stored] // 8)
            loaded = [fn.cast("sext", fn.load(each, stored, len(by_channel)), self.element) for each in sources]
            target = fn.indexed(weights, step.index, group * self.row_bytes)
            for at in range(0, len(loaded), group):
                vectors = [fn.shuffle(each, by_channel) for each in loaded[at : at + group]]
                for channel, row in enumerate(_interleaved(fn, vectors, GRANULE_BYTES // group)):
                    fn.store(fn.moved(target, channel * self.row_bytes + at // group * self.size), row)

    def add(self, caller: Function, rows: Rows, weights: Value, ahead: Ahead) -> None:
        """Adds one segment's products to each row's sums."""
        with caller.subroutine(*rows, weights, *ahead[:-1]) as (fn, given):
            records, offsets, count, held, held_pitch, weights, coming, coming_pitch = given
            with fn.loop(count) as row:
                share = fn.indexed(coming, row.index, ahead.lines * CACHE_LINE)
                for panel, line in itertools.product(range(self.panels), range(ahead.lines)):
                    fn.prefetch(fn.moved(fn.indexed(share, coming_pitch, panel), line * CACHE_LINE))
                record = fn.moved(records, fn.load(fn.indexed(offsets, row.index, 8), "i64"))
                places = self._across(fn, fn.indexed(held, row.index, self.vectors * self.size), held_pitch, self.size)
                sums = [fn.load(place, "i32", self.lanes) for place in places]
                with fn.loop(self.length(fn, record), sums) as group:
                    group.carried = self._added(fn, fn.indexed(record, group.index, GROUP), weights, group.carried)
                for place, total in zip(places, group.carried, strict=True):
                    fn.store(place, total)

    def _added(self, fn: Function, entries: Value, weights: Value, sums: list[Value]) -> list[Value]:
        group, word = self.dot.group, fn.load(fn.moved(entries, GROUP), "i32", 1)
        spread = fn.cast("bitcast", fn.shuffle(word, [0] * self.lanes), "i8")
        for first in range(0, GROUP, group):
            # Values are listed as bytes, so zeros fill out wider ones.
            picks = [*range(GROUP)] if group == GROUP else [first, self.size, first + 1, self.size]
            lanes = [pick + lane * GROUP * (pick < self.size) for lane in range(self.lanes) for pick in picks]
            values = fn.cast("bitcast", fn.shuffle(spread, lanes, literal(0, "i8", self.size)), self.element)
            channels = (fn.load(fn.moved(entries, self.channels_at + first + at), "i8") for at in range(group))
            rows = [fn.indexed(weights, fn.cast("zext", channel, "i64"), self.row_bytes) for channel in channels]
            places = ([fn.moved(row, at) for row in rows] for at in range(0, self.row_bytes, self.size))
            loaded = ([fn.load(each, self.element, values.lanes) for each in vectors] for vectors in places)
            columns = (each for vectors in loaded for each in _interleaved(fn, vectors, self.dot.right.itemsize))
            sums = [dot_step(fn, self.dot, total, values, each) for total, each in zip(sums, columns, strict=True)]
        return sums

    def _across(self, fn: Function, first: Value, panel_bytes: Value, vector_bytes: int) -> list[Value]:
        """Where each vector of each panel is."""
        starts = (fn.indexed(first, panel_bytes, panel) for panel in range(self.panels))
        return [fn.moved(start, vector * vector_bytes) for start in starts for vector in range(self.vectors)]


class Packed(NamedTuple):
    """One segment's weights, as the dense tiles have them."""

    first: Value
    panel_bytes: int
    step_bytes: int


class Rows(NamedTuple):
    records: Value  # the first row's, for one segment
    offsets: Value  # a table of the bytes from there to each row's
    number: Value
    held: Value  # the first panel's sums
    held_bytes: int  # from there to the next panel's


class Ahead(NamedTuple):
    """The next segment's weights, of which each row prefetches its share."""

    first: Value
    panel_bytes: int
    lines: int  # of each panel


def set_bits() -> View:
    """For each byte, the places of its set bits, and then those of the others."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
    return View.of_array(np.argsort(1 - bits, kind="stable").astype(np.int8).reshape(-1))


def _spread(fn: Function, number: Value, lanes: int) -> Value:
    return fn.shuffle(fn.gathered([fn.cast("trunc", number, "i8")]), [0] * lanes)


def _compressed(fn: Function, values: Value, first: Value) -> Iterator[_Piece]:
    chosen, zeros = fn.binary("icmp ne", values, 0), literal(0, "i8", values.lanes)
    channels = fn.binary("add", vector_literal(tuple(range(values.lanes)), "i8"), _spread(fn, first, values.lanes))
    values, channels = (fn.overloaded("experimental.vector.compress", x, chosen, zeros) for x in (values, channels))
    yield values, channels, fn.mask(chosen)


def _by_table(fn: Function, values: Value, first: Value, table: Value) -> Iterator[_Piece]:
    """Eight bytes at a time, with `set_bits`."""
    masks = fn.mask(fn.binary("icmp ne", values, 0))
    for at in range(0, values.lanes, 8):
        mask, some = fn.binary("and", fn.binary("lshr", masks, at), 255), fn.shuffle(values, [*range(at, at + 8)] * 2)
        places = fn.load(fn.indexed(table, mask, 8), "i8", some.lanes)
        chosen = fn.call("llvm.x86.ssse3.pshuf.b.128", some, some, places)
        channels = fn.binary("add", places, _spread(fn, fn.binary("add", first, at), some.lanes))
        yield fn.shuffle(chosen, range(8)), fn.shuffle(channels, range(8)), mask


def _interleaved(fn: Function, vectors: Sequence[Value], unit: int) -> list[Value]:
    """Two or four vectors, with so many bytes from each in turn. Each granule of the nth result has their nth parts."""

    def zipped(a: Value, b: Value, run: int) -> list[Value]:
        a, b = (fn.cast("bitcast", each, f"i{8 * run}") for each in (a, b))
        return fn.zipped(a, b, GRANULE_BYTES // run)

    results = zipped(vectors[0], vectors[1], unit)
    if len(vectors) == 4:
        pairs = zip(results, zipped(vectors[2], vectors[3], unit), strict=True)
        results = [each for a, b in pairs for each in zipped(a, b, 2 * unit)]
    return [fn.cast("bitcast", each, vectors[0].element) for each in results]
