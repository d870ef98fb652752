"""A matrix product that lists its left operand's nonzero values, which `schedule/products/sparsity.py` explains."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tosa_core.ir import FastPath
from tosa_jit_backend.llvm.builder import Value, literal
from tosa_jit_backend.llvm.nest import digits, task_count, tasks
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, element_type
from tosa_jit_backend.llvm.templates.matrix import Block, MatrixTemplate
from tosa_jit_backend.llvm.templates.sparse_lists import Ahead, Lists, Packed, Rows, set_bits
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.product import ProductSchedule
from tosa_jit_backend.schedule.products.sparsity import Sparsity, span
from tosa_jit_backend.target import CACHE_LINE


class SparseTemplate(MatrixTemplate):
    """A task has a block of rows and several panels. Its sums come from tiles or from lists, and then end alike."""

    def __init__(self, schedule: ProductSchedule, sparsity: Sparsity, context: Context) -> None:
        super().__init__(schedule, context)
        fn, tiling, (*outer, run) = self.fn, self.tiling, schedule.kernel.reduced
        self.sparsity, self.panels = sparsity, sparsity.vectors // tiling.vectors
        self.lists = Lists(tiling.dot, tiling.lanes, sparsity.segment, self.panels, tiling.vectors)
        self.halves = 1 + tiling.crossed
        self.segments = [*outer, run // sparsity.segment // self.halves, self.halves]  # as a panel has them
        self.records = fn.scratch(span(self.product, self.block_rows) // sparsity.segment * self.lists.record_bytes)
        self.offsets, self.held = fn.scratch(8 * self.block_rows), fn.scratch(self.panels * self.held_bytes)

    def emit(self) -> int:
        fn, choice = self.fn, self.fn.scratch(1)
        counts = [self.blocks, self.shape[-1] // self.lists.columns]
        with tasks(fn, counts) as (number, group):
            block, first = self._block([], number), fn.binary("mul", group, self.panels)
            with fn.when_changed([number]):
                self._make_lists(block)
                fn.store(choice, pays := self._lists_pay(block))
                if self.tiling.crossed:
                    with fn.when(fn.binary("xor", pays, 1)):
                        self._find_row_terms(block)
            is_sparse = fn.load(choice, "i1", here=True)
            with fn.when(is_sparse):
                self._start_sums(block, first)
                self._add_lists(block, first)
            with self._each_panel(first) as (panel, held):
                with fn.when(fn.binary("xor", is_sparse, 1)):
                    self._add_tiles(block, [panel], held)
                self._finish_from_memory(block, self._column(panel), held)
        return task_count(counts)

    @contextlib.contextmanager
    def _each_panel(self, first: Value) -> Iterator[tuple[Value, Value]]:
        """Loops over a task's panels: each one's number, and its sums."""
        with self.fn.loop(self.panels) as loop:
            yield self.fn.binary("add", first, loop.index), self.fn.indexed(self.held, loop.index, self.held_bytes)

    def _record_offset(self, elements: Value) -> Value:
        segments = self.fn.binary("udiv", elements, self.sparsity.segment)
        return self.fn.binary("mul", segments, self.lists.record_bytes)

    def _within_row(self, segment: Value) -> Value:
        """The elements from a row's start to one of its segments."""
        fn, (*outer, within, half) = self.fn, digits(self.fn, segment, self.segments)
        last = fn.binary("add", fn.binary("mul", half, self.segments[-2]), within)
        depth = [*outer, fn.binary("mul", last, self.sparsity.segment)]
        row = self.product.left.permute(range(len(self.shape), len(self.product.left.shape)))
        return self.context.offset(row._replace(offset=0), [*map(Coordinate, depth)])

    def _row_count(self, block: Block) -> Value:
        tiles = block.tiles if isinstance(block.tiles, Value) else literal(block.tiles)
        return self.fn.binary("mul", tiles, self.tiling.rows)

    def _make_lists(self, block: Block) -> None:
        """For every segment from the start of the block's first row to the end of its last."""
        fn, left, first = self.fn, self.product.left, self._place(block, literal(0), Coordinate())

        def from_first(place: Place) -> Value:
            return fn.binary("sub", self.context.offset(left, place), self.context.offset(left, first))

        with self._each_row(block) as (row, place):
            fn.store(fn.indexed(self.offsets, row, 8), self._record_offset(from_first(place)))
        last = fn.load(fn.indexed(self.offsets, fn.binary("sub", self._row_count(block), 1), 8), "i64", here=True)
        before_last = fn.binary("udiv", last, self.lists.record_bytes)
        count = fn.binary("add", before_last, span(self.product, 1) // self.sparsity.segment)
        table = None if self.context.machine.compresses_bytes else self.context.address(set_bits(), [Coordinate()])
        self.lists.make(fn, self.context.address(left, first), self.records, count, table)

    def _lists_pay(self, block: Block) -> Value:
        fn, rows = self.fn, self._row_count(block)
        if self.context.compilation.forces(FastPath.SPARSE_ROWS):
            return literal(1, "i1")
        with fn.loop(math.prod(self.segments), [literal(0)]) as segment:
            records = fn.moved(self.records, self._record_offset(self._within_row(segment.index)))
            with fn.loop(rows, segment.carried) as row:
                record = fn.moved(records, fn.load(fn.indexed(self.offsets, row.index, 8), "i64", here=True))
                row.carried = [fn.binary("add", row.carried[0], self.lists.length(fn, record))]
            segment.carried = row.carried
        most = self.sparsity.most_groups(self.block_rows, math.prod(self.schedule.kernel.reduced))
        return fn.binary("icmp slt", segment.carried[0], fn.binary("mul", rows, most))

    def _start_sums(self, block: Block, first_panel: Value) -> None:
        with self._each_panel(first_panel) as (panel, held), self._each_row(block) as (row, place):
            starts = self._starting_sums(self.schedule.uncrossed_start, place, self._column(panel))
            self._keep(starts, self.fn.indexed(held, row, self.tiling.width * self.item))

    def _add_lists(self, block: Block, first_panel: Value) -> None:
        fn, lists, segments, stored = self.fn, self.lists, math.prod(self.segments), self.schedule.packed.buffer.dtype
        channel_bytes, weights = self.tiling.width * stored.itemsize, fn.scratch(lists.segment * lists.row_bytes)
        step_bytes, segment_bytes = self.tiling.dot.group * channel_bytes, lists.segment * channel_bytes
        panel_bytes, lines = segments * segment_bytes, steps(segment_bytes // CACHE_LINE, self.block_rows)
        with fn.loop(segments) as segment:
            start = self.context.address(self.schedule.packed, [Coordinate(first_panel)])
            pair, half = digits(fn, segment.index, [segments // self.halves, self.halves])
            packed = fn.indexed(fn.indexed(start, pair, self.halves * segment_bytes), half, step_bytes)
            lists.lay_out(fn, Packed(packed, panel_bytes, self.halves * step_bytes), element_type(stored), weights)
            # The next task's first segment follows the last.
            passed, following = digits(fn, fn.binary("add", segment.index, self.halves), [2, segments])
            coming = fn.indexed(fn.indexed(start, passed, self.panels * panel_bytes), following, segment_bytes)
            records = fn.moved(self.records, self._record_offset(self._within_row(segment.index)))
            rows = Rows(records, self.offsets, self._row_count(block), self.held, self.held_bytes)
            lists.add(fn, rows, weights, Ahead(coming, panel_bytes, lines))
