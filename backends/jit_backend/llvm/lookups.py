"""Small tables, read with shuffles, which are several times faster than a gather."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Expr
from tosa_core.plugin import Array
from tosa_jit_backend.llvm.builder import Function, Value, literal
from tosa_jit_backend.llvm.parameters import Numbers
from tosa_jit_backend.schedule.narrowing import ENTRIES, byte_lookup, is_small_table
from tosa_jit_backend.target import CACHE_LINE, Machine

LANES = 16


class ByteTable(NamedTuple):
    """A gather's table, or one for each value of `row`. Both go by their low bytes. Entries are less `offset`."""

    entries: Array  # as the method wants them
    entry: Expr
    row: Expr | None
    offset: int
    method: Callable[[Function, Value, Value], Value]  # from the table's address and the bytes that index it

    @staticmethod
    def of(node: Expr, machine: Machine) -> ByteTable | None:
        index, row = byte_lookup(node) or (None, None)
        if index is None:
            return None
        offset = 0 if node.bits == 8 or 0 <= node.lo <= node.hi < ENTRIES else node.lo
        firsts = np.zeros(1, int) if row is None else _by_low_byte(row) * ENTRIES
        entries = (_entries(node, firsts[:, None] + _by_low_byte(index)) - offset).astype(np.int8)
        if machine.permutes_bytes:
            return ByteTable(entries, index, row, offset, _by_permutes)
        if "avx2" in machine.features:
            return ByteTable(_as_differences(entries), index, row, offset, _by_shuffles)
        return ByteTable(entries, index, row, offset, _by_neon_tables) if "neon" in machine.features else None

    def prefetch(self, fn: Function, tables: Value, row: Value) -> None:
        for at in range(0, ENTRIES, CACHE_LINE):
            fn.prefetch(fn.moved(self._for_row(fn, tables, row), at))

    def _for_row(self, fn: Function, tables: Value, row: Value) -> Value:
        return fn.indexed(tables, fn.cast("zext", fn.cast("trunc", fn.lane(row, 0), "i8"), "i64"), ENTRIES)

    def read(
        self, fn: Function, node: Expr, table: Value, known: Mapping[Expr, Value], numbers: Numbers
    ) -> Value | None:
        """None if the lanes do not share a table."""
        if self.row is not None:
            if known[self.row].lanes > 1:
                return None
            table = self._for_row(fn, table, known[self.row])
        found = self.method(fn, table, fn.cast("trunc", known[self.entry], "i8"))
        if node.bits == 8:
            return found
        found = fn.cast("zext", found, "i16")
        if not self.offset:
            return found
        return fn.binary("add", found, fn.shuffle(numbers(node, self.offset, "i16"), [0] * found.lanes))


class WordTable(NamedTuple):
    """A table of 16-bit entries, for AVX-512. Entry `i` is for the index `first + i`."""

    entries: Array
    first: int

    @staticmethod
    def of(node: Expr, machine: Machine) -> WordTable | None:
        if machine.vector_bytes < 64 or "avx512bw" not in machine.features or not is_small_table(node):
            return None
        (index,) = node.args
        values = _entries(node, np.arange(index.lo, index.hi + 1)).astype(np.int16)
        return WordTable(np.resize(values, max(1 << (len(values) - 1).bit_length(), 64)), index.lo)

    def read(self, fn: Function, node: Expr, table: Value, known: Mapping[Expr, Value], numbers: Numbers) -> Value:
        """Each permutation reads 64 entries, and each further bit of the index picks between two results."""
        index = known[node.args[0]]
        words = fn.cast("sext" if index.bits < 16 else "trunc", index, "i16")
        parts = []
        for piece in _pieces(fn, fn.binary("sub", words, self.first), 32):
            rows = [fn.load(fn.moved(table, at), "i16", 32, here=True) for at in range(0, self.entries.nbytes, 64)]
            name, bit = "llvm.x86.avx512.vpermi2var.hi.512", 64
            found = [fn.call(name, piece, a, piece, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
            while len(found) > 1:
                is_clear, bit = fn.binary("icmp eq", fn.binary("and", piece, bit), 0), 2 * bit
                found = [fn.select(is_clear, a, b) for a, b in zip(found[::2], found[1::2], strict=True)]
            parts += found
        return fn.shuffle(fn.concatenate(parts), range(index.lanes))


def _by_low_byte(node: Expr) -> Array:
    """The value of a small integer that has each low byte, or its greatest if none has."""
    return np.minimum(node.lo + (np.arange(ENTRIES) - node.lo) % ENTRIES, node.hi)


def _entries(gather: Expr, indices: Array) -> Array:
    view, (first, _, stride) = gather.view, gather.param
    assert view is not None and view.buffer.data is not None
    return np.asarray(view.buffer.data[view.offset + (indices - first) * stride], np.int32)


def _pieces(fn: Function, value: Value, lanes: int) -> list[Value]:
    """A value with fewer lanes is repeated."""
    return [fn.shuffle(value, [(at + n) % value.lanes for n in range(lanes)]) for at in range(0, value.lanes, lanes)]


def _by_permutes(fn: Function, table: Value, index: Value) -> Value:
    parts = []
    for piece in _pieces(fn, index, 64):
        a, b, c, d = (fn.load(fn.moved(table, at), "i8", 64) for at in range(0, ENTRIES, 64))
        low, high = (fn.call("llvm.x86.avx512.vpermi2var.qi.512", piece, x, piece, y) for x, y in ((a, b), (c, d)))
        parts.append(fn.select(fn.binary("icmp slt", piece, 0), high, low))
    return fn.shuffle(fn.concatenate(parts), range(index.lanes))


def _as_differences(entries: Array) -> Array:
    """Each table as [row, half of the table, 16], each row exclusive-ored with the one before."""
    rows = entries.reshape(len(entries), 2, -1, LANES).swapaxes(1, 2).copy()
    rows[:, 1:] ^= rows[:, :-1].copy()
    return rows.reshape(-1)


def _by_shuffles(fn: Function, table: Value, index: Value) -> Value:
    """A shuffle reads one row, or gives 0 for a negative index. So the rows up to the wanted one add up to its entry.

    Each half of a vector works on one half of the table.
    """
    parts = []
    for piece in _pieces(fn, index, LANES):
        both, total = fn.concatenate([piece, fn.binary("xor", piece, -128)]), None
        for at in range(0, ENTRIES, 2 * LANES):
            row = fn.load(fn.moved(table, at), "i8", 2 * LANES, here=True)
            place = fn.overloaded("ssub.sat", both, literal(at // 2, "i8", both.lanes)) if at else both
            found = fn.call("llvm.x86.avx2.pshuf.b", both, row, place)
            total = found if total is None else fn.binary("xor", total, found)
        assert total is not None
        low, high = _pieces(fn, total, LANES)
        parts.append(fn.binary("xor", low, high))
    return fn.concatenate(parts)


def _by_neon_tables(fn: Function, table: Value, index: Value) -> Value:
    parts = []
    for piece in _pieces(fn, index, LANES):
        found = literal(0, "i8", LANES)
        for first in range(0, ENTRIES, 4 * LANES):
            rows = (fn.load(fn.moved(table, first + at * LANES), "i8", LANES) for at in range(4))
            found = fn.call("llvm.aarch64.neon.tbx4.v16i8", found, found, *rows, fn.binary("sub", piece, first))
        parts.append(found)
    return fn.concatenate(parts)
