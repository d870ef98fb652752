"""The loops over blocks of rows and panels of columns, and the kernel's epilogue on their sums."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tosa_core.ir import Expr, Kind
from tosa_jit_backend.llvm.arithmetic import widened
from tosa_jit_backend.llvm.builder import Value, literal
from tosa_jit_backend.llvm.nest import digits, stepped, task_count, tasks
from tosa_jit_backend.llvm.permuted_points import JoinedPoint, Piece
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, Point
from tosa_jit_backend.llvm.templates.crossing import row_term
from tosa_jit_backend.llvm.templates.tile_sums import Tile, TileSums
from tosa_jit_backend.schedule.counts import steps, vector_lanes
from tosa_jit_backend.schedule.products.product import ProductSchedule


class Block(NamedTuple):
    """Tiles that follow one another, and that each panel of columns passes over in turn."""

    batch: list[Value]
    first: Value
    tiles: Value | int


class MatrixTemplate:
    def __init__(self, schedule: ProductSchedule, context: Context) -> None:
        self.schedule, self.context, self.fn, self.tiling = schedule, context, context.fn, schedule.tiling
        self.product, self.shape = self.tiling.product, schedule.kernel.shape
        self.columns, self.item = min(self.shape[-1], self.tiling.width), self.tiling.dot.sum_bytes
        self.blocks = steps(math.prod(schedule.tile_counts), schedule.block_tiles)
        self.block_rows = schedule.block_tiles * self.tiling.rows
        self.held_bytes = self.block_rows * self.tiling.width * self.item  # of a block's sums for one panel
        self._row_terms = self.fn.scratch(4 * self.block_rows * self.tiling.crossed)
        self._adder = TileSums(context, self.tiling, schedule.packed)

    def emit(self) -> int:
        """Writes the kernel's body, and returns its number of tasks."""
        fn, tiling = self.fn, self.tiling
        batch_sides = [self.shape[axis] for axis in self.product.batch_axes]
        panels = steps(self.shape[-1], self.columns)
        counts = [*batch_sides, steps(panels, tiling.streams)]
        blocks_at = 0 if self.schedule.has_small_groups else len(batch_sides)
        counts.insert(blocks_at, self.blocks)
        is_direct = len(self.context.nodes) <= self.schedule.most_unrolled_nodes and tiling.streams == 1
        is_direct = is_direct and (self.columns == tiling.width or self.schedule.joins_rows)
        held = None if is_direct else fn.scratch(tiling.streams * self.held_bytes)
        with tasks(fn, counts) as (*batch, first):
            number = batch.pop(blocks_at)

            def panel(stream: Value) -> Value:
                if stream.number == 0:
                    return first
                later = fn.binary("add", first, fn.binary("mul", stream, counts[-1]))
                return fn.overloaded("umin", later, literal(panels - 1))

            block = self._block(batch, number)
            if tiling.crossed:
                with fn.when_changed([*batch, number]):
                    self._find_row_terms(block)
            self._add_tiles(block, [panel(literal(stream)) for stream in range(tiling.streams)], held)
            if held:
                with fn.loop(tiling.streams) as stream:
                    own = fn.indexed(held, stream.index, self.held_bytes)
                    self._finish_from_memory(block, self._column(panel(stream.index)), own)
        return task_count(counts)

    def _block(self, batch: list[Value], number: Value) -> Block:
        fn, tiles, size = self.fn, math.prod(self.schedule.tile_counts), self.schedule.block_tiles
        first = fn.binary("mul", number, size)
        left = fn.binary("sub", literal(tiles), first)
        return Block(batch, first, fn.overloaded("umin", left, literal(size)) if tiles % size else size)

    def _column(self, panel: Value) -> Coordinate:
        return stepped(self.fn, panel, self.shape[-1], self.columns)

    def _find_row_terms(self, block: Block) -> None:
        with self._each_row(block) as (row, place):
            term = row_term(self.context, self.tiling.dot, self.product.left, [*place, Coordinate()])
            self.fn.store(self.fn.indexed(self._row_terms, row, 4), term)

    def _add_tiles(self, block: Block, panels: list[Value], held: Value | None) -> None:
        """Leaves the sums in `held`, as [panel, row, column], or else finishes them at once."""
        fn, tiling, columns = self.fn, self.tiling, list(map(self._column, panels))
        places: list[Place] = [[*map(Coordinate, (*block.batch, panel))] for panel in panels]
        self._adder.ready(places[0])
        with fn.loop(block.tiles) as loop:
            rows = [self._place(block, loop.index, Coordinate(constant=row)) for row in range(tiling.rows)]
            starts = (self._starting_sums(self.schedule.start, row, column) for row in rows for column in columns)
            sums = list(itertools.chain.from_iterable(starts))
            if tiling.crossed:
                sums = self._less_row_terms(sums, loop.index)
            tile = Tile([[*row, Coordinate()] for row in rows], places, loop.index, self.schedule.block_tiles)
            sums = self._adder.added(tile, sums)
            if held is None:
                self._finish_from_registers(rows, columns[0], sums)
                return
            first = fn.indexed(held, loop.index, tiling.rows * tiling.width * self.item)
            for at, (row, panel) in enumerate(itertools.product(range(tiling.rows), range(len(panels)))):
                place = fn.moved(first, panel * self.held_bytes + row * tiling.width * self.item)
                self._keep(sums[at * tiling.vectors :][: tiling.vectors], place)

    def _keep(self, sums: list[Value], place: Value) -> None:
        for at, total in enumerate(sums):
            self.fn.store(self.fn.moved(place, at * self.tiling.lanes * self.item), total)

    def _place(self, block: Block, index: Value, row: Coordinate) -> Place:
        """The batch and row coordinates of one row of one of a block's tiles."""
        fn, tiling, sides = self.fn, self.tiling, self.schedule.sides
        *outer, along = digits(fn, fn.binary("add", block.first, index), self.schedule.tile_counts)
        start = stepped(fn, along, math.prod(sides) if tiling.scattered else sides[-1], tiling.rows)
        moved = start.variable if row.variable.number == 0 else fn.binary("add", start.variable, row.variable)
        running = fn.binary("add", moved, row.constant)
        if tiling.scattered:
            outer = [fn.binary("udiv", running, math.prod(sides[at:])) for at in range(1, len(sides))]
        last = Coordinate(moved, row.constant)
        rows, row_axes = [*map(Coordinate, outer), last], self.product.row_axes
        if tiling.scattered:
            rows[1:] = [
                each._replace(runs_on=on)
                for each, on in zip(rows[1:], zip(row_axes, sides[1:], strict=False), strict=True)
            ]
        axes = (*self.product.batch_axes, *row_axes)
        place = dict(zip(axes, (*map(Coordinate, block.batch), *rows), strict=False))
        return [place[axis] for axis in range(len(axes))]

    @contextlib.contextmanager
    def _each_row(self, block: Block) -> Iterator[tuple[Value, Place]]:
        """Loops over a block's rows: each one's number there, and its coordinates."""
        fn, rows = self.fn, self.tiling.rows
        with fn.loop(block.tiles) as tile, fn.loop(rows) as row:
            yield (
                fn.binary("add", fn.binary("mul", tile.index, rows), row.index),
                self._place(block, tile.index, Coordinate(row.index)),
            )

    def _starting_sums(self, start: Expr | None, row: Place, column: Coordinate) -> list[Value]:
        lanes, vectors = self.tiling.lanes, self.tiling.vectors
        if start is None:
            return [literal(0, self.tiling.dot.accumulator, lanes)] * vectors
        if start.op == "const" and self.context.parameters.are_loaded:  # it is none of the kernel's own nodes
            first = self.context.parameters.number("start", start.param, "i32")
            return [widened(self.fn, first, lanes)] * vectors
        places = ([*row, column.plus(vector * lanes)] for vector in range(vectors))
        return [Point(self.context, place, len(row), lanes, hoists=False).full(start, 32) for place in places]

    def _less_row_terms(self, sums: list[Value], tile: Value) -> list[Value]:
        fn, tiling = self.fn, self.tiling
        first = fn.indexed(self._row_terms, tile, 4 * tiling.rows)
        terms = (fn.load(fn.moved(first, at // tiling.vectors * 4), "i32", 1, here=True) for at in range(len(sums)))
        return [fn.binary("sub", a, fn.shuffle(b, [0] * tiling.lanes)) for a, b in zip(sums, terms, strict=True)]

    def _finish_from_registers(self, rows: list[Place], column: Coordinate, sums: list[Value]) -> None:
        pieces, count = (
            self._pieces(rows, column, self.tiling.vectors, self.tiling.lanes),
            self.schedule.vectors_together,
        )
        while pieces:
            count = min(count, 1 << len(pieces).bit_length() - 1)
            self._finish(pieces[:count], sums[:count])
            pieces, sums = pieces[count:], sums[count:]

    def _finish_from_memory(self, block: Block, first: Coordinate, held: Value) -> None:
        """In a loop of its own, the epilogue's code is short, and has all the registers."""
        fn, tiling, (rows, vectors, lanes) = self.fn, self.tiling, self._epilogue_step()
        step, pitch = vectors * lanes, tiling.width * self.item
        counts = steps(self.columns, step), block.tiles, tiling.rows // rows
        with fn.loop(counts[0]) as across, fn.loop(counts[1]) as tile, fn.loop(counts[2]) as row:
            column, top = stepped(fn, across.index, self.columns, step).variable, fn.binary("mul", row.index, rows)
            number = fn.binary("add", fn.binary("mul", tile.index, tiling.rows), top)
            start = fn.indexed(fn.indexed(held, column, self.item), number, pitch)
            skips = (below * pitch + at * lanes * self.item for below in range(rows) for at in range(vectors))
            sums = [fn.load(fn.moved(start, skip), tiling.dot.accumulator, lanes, here=True) for skip in skips]
            places = [self._place(block, tile.index, Coordinate(top, below)) for below in range(rows)]
            left = Coordinate(fn.binary("add", first.variable, column))
            self._finish(self._pieces(places, left, vectors, lanes), sums)

    def _epilogue_step(self) -> tuple[int, int, int]:
        """The rows, the vectors of each, and the lanes of those, that one trip of the epilogue's loop finishes."""
        tiling, together = self.tiling, self.schedule.vectors_together
        vectors = math.gcd(tiling.vectors, together)
        fits = self.columns == tiling.width or (self.schedule.joins_rows and vectors == tiling.vectors)
        if together == 1 or not fits:
            return 1, 1, vector_lanes(self.columns, 16)
        return math.gcd(tiling.rows, together // vectors), vectors, tiling.lanes

    def _pieces(self, rows: list[Place], column: Coordinate, vectors: int, lanes: int) -> list[Piece]:
        starts = range(0, vectors * lanes, lanes)
        return [Piece([*row, column.plus(at)], min(self.columns - at, lanes)) for row in rows for at in starts]

    def _finish(self, pieces: list[Piece], sums: list[Value]) -> None:
        total, node, place = self.fn.concatenate(sums), self.schedule.sum, pieces[0].place
        if all(each.place[:-1] == place[:-1] and each.real == sums[0].lanes for each in pieces):
            point = Point(self.context, place, len(place) - 1, total.lanes)
        else:
            point = JoinedPoint(self.context, pieces, sums[0].lanes)
        point.known[node] = self.context.arithmetic.whole(node, total) if node.kind is Kind.INT else total
        point.finish()
