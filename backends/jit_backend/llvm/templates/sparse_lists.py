"""The subroutines of a sparse product. They know nothing of a layer's shape, so layers share them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.ir import View
from tosa_jit_backend.llvm.builder import Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.dots import dot_step
from tosa_jit_backend.schedule.products.sparsity import GROUP
from tosa_jit_backend.target import CACHE_LINE, GRANULE_BYTES, DotInstruction

_Piece = tuple[Value, Value, Value]  # some values with those that are not zero first, their channels, and their mask


class Lists(NamedTuple):
    """Each segment has a record: its number of groups of entries, then their values, and then their channels."""

    dot: DotInstruction
    size: int  # of a vector, in bytes
    segment: int
    panels: int
    vectors: int  # of each panel

    @property
    def channels_at(self) -> int:
        """The values may be followed by a group of zeros, and so may the channels."""
        return self.segment + 2 * GROUP

    @property
    def record_bytes(self) -> int:
        return 2 * self.segment + CACHE_LINE

    @property
    def columns(self) -> int:
        return self.panels * self.vectors * self.size // GROUP

    def make(self, caller: Function, source: Value, records: Value, segments: Value, table: Value | None) -> None:
        """Each list has a group at least, since a loop must make a trip. With no `table`, the CPU compresses bytes."""
        arguments = source, records, segments, table or 0
        with caller.subroutine(*arguments) as (fn, (source, records, segments, given)), fn.loop(segments) as at:
            start, record = fn.indexed(source, at.index, self.segment), fn.indexed(records, at.index, self.record_bytes)
            with fn.loop(self.segment // self.size, [literal(0)]) as vector:
                first, (count,) = fn.binary("mul", vector.index, self.size), vector.carried
                pieces = (
                    _by_table(fn, start, first, self.size, given) if table else _compressed(fn, start, first, self.size)
                )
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

    def lay_out(self, caller: Function, packed: Value, panel_bytes: int, weights: Value) -> None:
        """From the panels' groups of four channels, to a row for each channel that `add` interleaves back into them."""
        by_channel = sorted(range(self.size), key=lambda byte: (byte // GRANULE_BYTES, byte % GROUP))
        arguments = packed, panel_bytes, weights
        with caller.subroutine(*arguments) as (fn, (packed, pitch, weights)), fn.loop(self.segment // GROUP) as step:
            sources = self._across(fn, fn.indexed(packed, step.index, self.vectors * self.size), pitch)
            target = fn.indexed(weights, step.index, GROUP * self.columns)
            for at in range(0, len(sources), GROUP):
                vectors = [fn.shuffle(fn.load(each, "i8", self.size), by_channel) for each in sources[at : at + GROUP]]
                for channel, row in enumerate(_interleaved(fn, vectors, GROUP)):
                    fn.store(fn.moved(target, channel * self.columns + at * self.size // GROUP), row)

    def add(self, caller: Function, rows: Rows, weights: Value, ahead: Ahead) -> None:
        """Adds one segment's products to each row's sums."""
        with caller.subroutine(*rows, weights, *ahead[:-1]) as (fn, given):
            records, offsets, count, held, held_pitch, weights, coming, coming_pitch = given
            with fn.loop(count) as row:
                share = fn.indexed(coming, row.index, ahead.lines * CACHE_LINE)
                for panel, line in itertools.product(range(self.panels), range(ahead.lines)):
                    fn.prefetch(fn.moved(fn.indexed(share, coming_pitch, panel), line * CACHE_LINE))
                record = fn.moved(records, fn.load(fn.indexed(offsets, row.index, 8), "i64"))
                places = self._across(fn, fn.indexed(held, row.index, self.vectors * self.size), held_pitch)
                sums = [fn.load(place, "i32", self.size // GROUP) for place in places]
                with fn.loop(self.length(fn, record), sums) as group:
                    group.carried = self._added(fn, fn.indexed(record, group.index, GROUP), weights, group.carried)
                for place, total in zip(places, group.carried, strict=True):
                    fn.store(place, total)

    def _added(self, fn: Function, group: Value, weights: Value, sums: list[Value]) -> list[Value]:
        lanes = self.size // GROUP
        values = fn.cast("bitcast", fn.shuffle(fn.load(fn.moved(group, GROUP), "i32", 1), [0] * lanes), "i8")
        channels = (fn.load(fn.moved(group, self.channels_at + at), "i8") for at in range(GROUP))
        rows = [fn.indexed(weights, fn.cast("zext", channel, "i64"), self.columns) for channel in channels]
        loaded = (
            [fn.load(fn.moved(row, at), "i8", self.size) for row in rows] for at in range(0, self.columns, self.size)
        )
        columns = (each for vectors in loaded for each in _interleaved(fn, vectors, 1))
        return [dot_step(fn, self.dot, total, values, each) for total, each in zip(sums, columns, strict=True)]

    def _across(self, fn: Function, first: Value, pitch: Value) -> list[Value]:
        """Where each vector of each panel is."""
        starts = (fn.indexed(first, pitch, panel) for panel in range(self.panels))
        return [fn.moved(start, vector * self.size) for start in starts for vector in range(self.vectors)]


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


def _compressed(fn: Function, segment: Value, first: Value, size: int) -> Iterator[_Piece]:
    values, zeros = fn.load(fn.moved(segment, first), "i8", size), literal(0, "i8", size)
    chosen = fn.binary("icmp ne", values, 0)
    channels = fn.binary("add", vector_literal(tuple(range(size)), "i8"), _spread(fn, first, size))
    values, channels = (fn.overloaded("experimental.vector.compress", x, chosen, zeros) for x in (values, channels))
    yield values, channels, fn.mask(chosen)


def _by_table(fn: Function, segment: Value, first: Value, size: int, table: Value) -> Iterator[_Piece]:
    """Eight bytes at a time, with `set_bits`."""
    start = fn.moved(segment, first)
    masks = fn.mask(fn.binary("icmp ne", fn.load(start, "i8", size), 0))
    for at in range(0, size, 8):
        mask = fn.binary("and", fn.binary("lshr", masks, at), 255)
        places, values = (
            fn.load(each, "i8", GRANULE_BYTES) for each in (fn.indexed(table, mask, 8), fn.moved(start, at))
        )
        values = fn.call("llvm.x86.ssse3.pshuf.b.128", values, values, places)
        channels = fn.binary("add", places, _spread(fn, fn.binary("add", first, at), GRANULE_BYTES))
        yield fn.shuffle(values, range(8)), fn.shuffle(channels, range(8)), mask


def _interleaved(fn: Function, vectors: Sequence[Value], unit: int) -> list[Value]:
    """Four vectors of bytes, with so many from each in turn. Each granule of the nth result has the nth quarters."""

    def zipped(a: Value, b: Value, run: int) -> list[Value]:
        a, b = (fn.cast("bitcast", each, f"i{8 * run}") for each in (a, b))
        return fn.zipped(a, b, GRANULE_BYTES // run)

    pairs = zip(zipped(vectors[0], vectors[1], unit), zipped(vectors[2], vectors[3], unit), strict=True)
    return [fn.cast("bitcast", each, "i8") for a, b in pairs for each in zipped(a, b, 2 * unit)]
