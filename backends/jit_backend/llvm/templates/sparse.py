"""A matrix product that lists its left operand's nonzero values, which `schedule/products/sparsity.py` explains."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from tosa_core.ir import FastPath
from tosa_jit_backend.llvm.builder import Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.nest import digits, task_count, tasks
from tosa_jit_backend.llvm.point import Context, Coordinate, Place
from tosa_jit_backend.llvm.templates.matrix import Block, MatrixTemplate
from tosa_jit_backend.llvm.templates.tile_sums import CACHE_LINE
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.loops import GRANULE_BYTES
from tosa_jit_backend.schedule.products.product import ProductSchedule
from tosa_jit_backend.schedule.products.sparsity import GROUP, Sparsity, span


class SparseTemplate(MatrixTemplate):
    """A task has a block of rows and several panels. Its sums come from tiles or from lists, and then end alike."""

    def __init__(self, schedule: ProductSchedule, sparsity: Sparsity, context: Context) -> None:
        super().__init__(schedule, context)
        fn, self.sparsity, self.segment = self.fn, sparsity, sparsity.segment
        self.size, self.panels = GROUP * self.tiling.lanes, sparsity.vectors // self.tiling.vectors
        *outer, run = schedule.kernel.reduced
        self.segments = [*outer, run // self.segment]  # of a row, as its depth has them
        # Each segment has its values and then their channels, each with room for a whole vector after the last.
        self.pitch, listed = 2 * (self.segment + self.size), span(self.product, self.block_rows) // self.segment
        self.lists, self.lengths = fn.scratch(listed * self.pitch), fn.scratch(listed)
        self.weights, self.held = (
            fn.scratch(self.segment * self.panels * self.tiling.width),
            fn.scratch(self.panels * self.held_bytes),
        )

    def emit(self) -> int:
        fn, choice = self.fn, self.fn.scratch(1)
        counts = [self.blocks, self.shape[-1] // (self.panels * self.tiling.width)]
        with tasks(fn, counts) as (number, group):
            block, first = self._block([], number), fn.binary("mul", group, self.panels)
            with fn.when_changed([number]):
                self._make_lists(block)
                fn.store(choice, self._lists_pay(block))
            is_sparse = fn.load(choice, "i1", here=True)
            with fn.when(is_sparse):
                self._add_lists(block, first)
            with fn.loop(self.panels) as loop:
                panel = fn.binary("add", first, loop.index)
                held = fn.moved(self.held, fn.binary("mul", loop.index, self.held_bytes))
                with fn.when(fn.binary("xor", is_sparse, 1)):
                    self._add_tiles(block, panel, held)
                self._finish_from_memory(block, self._column(panel), held)
        return task_count(counts)

    def _start_of(self, block: Block) -> Place:
        return self._place(block, literal(0), Coordinate())

    def _segments_between(self, first: Place, place: Place, depth: Sequence[Value]) -> Value:
        """From the start of one row to a segment of another."""
        fn, left = self.fn, self.product.left
        *outer, last = map(Coordinate, depth)
        along = Coordinate(fn.binary("mul", last.variable, self.segment))
        ends = (self.context.offset(left, each) for each in ([*place, Coordinate(), *outer, along], first))
        return fn.binary("udiv exact", fn.binary("sub", *ends), self.segment)

    def _make_lists(self, block: Block) -> None:
        """For every segment from the block's first to its last. Each list has at least one group of entries."""
        fn, size, first = self.fn, self.size, self._start_of(block)
        tiles = block.tiles if isinstance(block.tiles, Value) else literal(block.tiles)
        last_row = self._place(block, fn.binary("sub", tiles, 1), Coordinate(constant=self.tiling.rows - 1))
        last = self._segments_between(first, last_row, [literal(side - 1) for side in self.segments])
        with fn.loop(fn.binary("add", last, 1)) as segment:
            source = self.context.address(self.product.left, first)
            source = fn.moved(source, fn.binary("mul", segment.index, self.segment))
            target, count = fn.moved(self.lists, fn.binary("mul", segment.index, self.pitch)), literal(0)
            for at in range(0, self.segment, size):
                values, zeros = fn.load(fn.moved(source, at), "i8", size), literal(0, "i8", size)
                chosen, channels = fn.binary("icmp ne", values, 0), vector_literal(tuple(range(at, at + size)), "i8")
                for skip, vector in ((0, values), (self.pitch // 2, channels)):
                    entries = fn.overloaded("experimental.vector.compress", vector, chosen, zeros)
                    fn.store(fn.moved(fn.moved(target, count), skip), entries)
                count = fn.binary("add", count, fn.overloaded("ctpop", fn.mask(chosen)))
            for skip in (0, self.pitch // 2):
                fn.store(fn.moved(fn.moved(target, count), skip), literal(0, "i8", GROUP))
            groups = fn.overloaded("umax", fn.binary("udiv", fn.binary("add", count, GROUP - 1), GROUP), literal(1))
            fn.store(fn.moved(self.lengths, segment.index), fn.cast("trunc", groups, "i8"))

    def _length(self, segment: Value) -> Value:
        return self.fn.cast("zext", self.fn.load(self.fn.moved(self.lengths, segment), "i8", here=True), "i64")

    @contextlib.contextmanager
    def _each_segment(self) -> Iterator[tuple[Value, list[Value]]]:
        """Loops over a row's segments: each one's number, and its coordinates."""
        with self.fn.loop(math.prod(self.segments)) as loop:
            yield loop.index, digits(self.fn, loop.index, self.segments)

    def _lists_pay(self, block: Block) -> Value:
        fn, total = self.fn, self.fn.scratch(8)
        if self.context.compilation.forces(FastPath.SPARSE_ROWS):
            return literal(1, "i1")
        fn.store(total, literal(0))
        with self._each_segment() as (_, depth), self._each_row(block) as (_, place):
            length = self._length(self._segments_between(self._start_of(block), place, depth))
            fn.store(total, fn.binary("add", fn.load(total, "i64", here=True), length))
        most = self.sparsity.most_entries(self.block_rows, math.prod(self.schedule.kernel.reduced))
        tiles = block.tiles if isinstance(block.tiles, Value) else literal(block.tiles)
        limit = fn.binary("mul", tiles, most // self.schedule.block_tiles)
        return fn.binary("icmp slt", fn.load(total, "i64", here=True), limit)

    def _add_lists(self, block: Block, first_panel: Value) -> None:
        fn, tiling, size, vectors = self.fn, self.tiling, self.size, self.sparsity.vectors
        with self._each_row(block) as (row, place):
            starts = self._starting_sums(place, self._column(first_panel), vectors)
            for pointer, total in zip(self._sums_of(row), starts, strict=True):
                fn.store(pointer, total)
        with self._each_segment() as (number, depth):
            self._lay_out(first_panel, number)
            with self._each_row(block) as (row, place):
                self._prefetch(first_panel, number, row)
                segment = self._segments_between(self._start_of(block), place, depth)
                entries = fn.moved(self.lists, fn.binary("mul", segment, self.pitch))
                sums = [fn.load(pointer, "i32", tiling.lanes, here=True) for pointer in self._sums_of(row)]
                with fn.loop(self._length(segment), sums) as loop:
                    group = fn.moved(entries, fn.binary("mul", loop.index, GROUP))
                    word = fn.load(group, "i32", 1, here=True)
                    values = fn.cast("bitcast", fn.shuffle(word, [0] * tiling.lanes), "i8")
                    channels = (fn.load(fn.moved(group, self.pitch // 2 + at), "i8", here=True) for at in range(GROUP))
                    offsets = (fn.binary("mul", fn.cast("zext", c, "i64"), vectors * tiling.lanes) for c in channels)
                    rows = [fn.moved(self.weights, offset) for offset in offsets]
                    for at in range(0, vectors, GROUP):
                        loaded = [fn.load(fn.moved(each, at * tiling.lanes), "i8", size, here=True) for each in rows]
                        for slot, weights in enumerate(_interleaved(fn, loaded, 1), at):
                            total = loop.carried[slot]
                            loop.carried[slot] = self.context.arithmetic.dot(tiling.dot, total, values, weights)
                for pointer, total in zip(self._sums_of(row), loop.carried, strict=True):
                    fn.store(pointer, total)

    def _sums_of(self, row: Value) -> list[Value]:
        fn, places = self.fn, itertools.product(range(self.panels), range(self.tiling.vectors))
        first = fn.moved(self.held, fn.binary("mul", row, self.tiling.width * self.item))
        return [fn.moved(first, panel * self.held_bytes + vector * self.size) for panel, vector in places]

    def _packed(self, panel: Value, segment: Value) -> Value:
        """Where a panel's weights for a segment start."""
        start = self.context.address(self.schedule.packed, [Coordinate(panel)])
        return self.fn.moved(start, self.fn.binary("mul", segment, self.segment * self.tiling.width))

    def _lay_out(self, first_panel: Value, segment: Value) -> None:
        """Undoes what `_interleaved` will do: from the panels' groups of four channels, to a row for each channel."""
        fn, tiling, size = self.fn, self.tiling, self.size
        panel_bytes, row_bytes = tiling.depth_steps * GROUP * tiling.width, self.panels * tiling.width
        by_channel = sorted(range(size), key=lambda byte: (byte // GRANULE_BYTES, byte % GROUP))
        with fn.loop(self.segment // GROUP) as step:
            source = fn.moved(self._packed(first_panel, segment), fn.binary("mul", step.index, GROUP * tiling.width))
            target = fn.moved(self.weights, fn.binary("mul", step.index, GROUP * row_bytes))
            places = itertools.product(range(self.panels), range(tiling.vectors))
            loaded = [fn.load(fn.moved(source, panel * panel_bytes + at * size), "i8", size) for panel, at in places]
            for at in range(0, len(loaded), GROUP):
                vectors = [fn.shuffle(each, by_channel) for each in loaded[at : at + GROUP]]
                for channel, row in enumerate(_interleaved(fn, vectors, GROUP)):
                    fn.store(fn.moved(target, channel * row_bytes + at * tiling.lanes), row)

    def _prefetch(self, first_panel: Value, segment: Value, row: Value) -> None:
        """Each row asks for its share of the next segment's weights, which may be the next task's first."""
        fn, tiling = self.fn, self.tiling
        passed, following = digits(fn, fn.binary("add", segment, 1), [2, math.prod(self.segments)])
        start = self._packed(fn.binary("add", first_panel, fn.binary("mul", passed, self.panels)), following)
        lines = steps(self.segment * tiling.width // CACHE_LINE, self.block_rows)
        share = fn.moved(start, fn.binary("mul", row, lines * CACHE_LINE))
        for panel, line in itertools.product(range(self.panels), range(lines)):
            fn.prefetch(fn.moved(share, panel * tiling.depth_steps * GROUP * tiling.width + line * CACHE_LINE))


def _interleaved(fn: Function, vectors: Sequence[Value], unit: int) -> list[Value]:
    """Four vectors of bytes, with so many from each in turn. Each granule of the nth result has the nth quarters."""

    def zipped(a: Value, b: Value, run: int) -> list[Value]:
        starts = itertools.product(range(0, a.lanes, GRANULE_BYTES), range(0, GRANULE_BYTES // 2, run), (0, a.lanes))
        low = [sum(each) + byte for each in starts for byte in range(run)]
        return [fn.shuffle(a, [each + half for each in low], b) for half in (0, GRANULE_BYTES // 2)]

    pairs = zip(zipped(vectors[0], vectors[1], unit), zipped(vectors[2], vectors[3], unit), strict=True)
    return [each for a, b in pairs for each in zipped(a, b, 2 * unit)]
