"""The sums of one register tile of a matrix product: the loops over the depth, and how weights reach them."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from tosa_core.ir import Buffer, View
from tosa_jit_backend.llvm.builder import Value, literal
from tosa_jit_backend.llvm.dots import dot_step, wide_factor
from tosa_jit_backend.llvm.nest import stepped
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, element_type
from tosa_jit_backend.llvm.templates.assembly import AssemblyLoop, Stream
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.compression import Compression
from tosa_jit_backend.schedule.products.tiling import STEPS_A_MASK, STREAMED_BYTES, Tiling
from tosa_jit_backend.target import BF16, CACHE_LINE

UNROLLED_PRODUCTS, UNROLLED_IN_ASSEMBLY = 60, 12


class Tile(NamedTuple):
    rows: list[Place]  # over the kernel's axes
    panels: list[Place]  # in the packed operand
    number: Value  # in its block
    among: int  # the tiles of a full block


class TileSums:
    def __init__(self, context: Context, tiling: Tiling, packed: View) -> None:
        self.context, self.fn, self.tiling, self.packed = context, context.fn, tiling, packed
        self.read = packed  # what the steps load
        if tiling.widens_panels:
            panel = packed.shape[len(tiling.product.batch_axes) + 1 :]
            self.read = View.whole(Buffer(tiling.dot.right, math.prod(panel)), panel).broadcast(packed.shape)
            context.keep_in_scratch(self.read.buffer)
        left = tiling.operands[0]
        self.left = left._replace(strides=(*left.strides[:-1], left.strides[-1] * tiling.dot.group))

    def ready(self, panel: Place) -> None:
        """Comes before the tiles that use the panel."""
        if self.read is self.packed:
            return
        fn, lanes = self.fn, 2 * self.tiling.lanes
        source, target = (self.context.address(view, panel) for view in (self.packed, self.read))
        copies = math.gcd(self.read.buffer.size // lanes, 4)
        with fn.loop(self.read.buffer.size // lanes // copies) as loop:
            bytes_at, words_at = (fn.binary("mul", loop.index, item * copies * lanes) for item in (1, 2))
            for copy in range(0, copies * lanes, lanes):
                narrow = fn.load(fn.moved(fn.moved(source, bytes_at), copy), "i8", lanes)
                fn.store(fn.moved(fn.moved(target, words_at), 2 * copy), fn.cast("sext", narrow, "i16"))

    def added(self, tile: Tile, sums: list[Value]) -> list[Value]:
        """The sums, row by row, plus all the tile's products."""
        if self.tiling.dot.parts > 1:
            return self._added_in_parts(tile, sums)
        if self.tiling.dot.rows == 1:
            return self._added(tile, sums, ())
        vectors, half = len(sums) // self.tiling.rows, self.tiling.lanes // 2
        left_halves = [*range(half), *range(2 * half, 3 * half)]

        def swapped(a: Value, b: Value) -> list[Value]:
            """Between the same columns of two rows, and the instruction's two squares."""
            return [self.fn.shuffle(a, [lane + skip for lane in left_halves], b) for skip in (0, half)]

        pairs = [(at, at + vectors) for at in range(len(sums)) if at // vectors % 2 == 0]
        squares = self._added(tile, [each for a, b in pairs for each in swapped(sums[a], sums[b])], ())
        rows: dict[int, Value] = {}
        for places, a, b in zip(pairs, squares[::2], squares[1::2], strict=True):
            rows.update(zip(places, swapped(a, b), strict=True))
        return [rows[at] for at in range(len(sums))]

    def _added_in_parts(self, tile: Tile, sums: list[Value]) -> list[Value]:
        fn, lanes, parts = self.fn, self.tiling.lanes, self.tiling.dot.parts
        firsts = [lanes if lane % parts else lane // parts for lane in range(lanes * parts)]
        sums = self._added(tile, [fn.shuffle(each, firsts, literal(0, each.element, lanes)) for each in sums], ())
        # Neighbouring vectors share their shuffles.
        whole = []
        for first in range(0, len(sums), parts):
            total = fn.concatenate((sums[first : first + parts] * parts)[:parts])
            while total.lanes > lanes * parts:
                even, odd = (fn.shuffle(total, range(at, total.lanes, 2)) for at in (0, 1))
                total = fn.binary("fadd", even, odd)
            whole += [fn.shuffle(total, range(at, at + lanes)) for at in range(0, total.lanes, lanes)]
        return whole[: len(sums)]

    def _added(self, tile: Tile, sums: list[Value], depth: Place) -> list[Value]:
        """Those of every step that starts with `depth`."""
        sides = self.tiling.depth[len(depth) : -2 if self.tiling.crossed else None]
        if self.tiling.skips_steps and len(sides) == 1:
            return self._added_unless_zero(tile, sums, depth)
        most = max((UNROLLED_IN_ASSEMBLY if self.tiling.is_in_assembly else UNROLLED_PRODUCTS) // len(sums), 1)
        copies = max(count for count in range(1, min(most, 4) + 1) if sides[0] % count == 0) if len(sides) == 1 else 1
        if self.tiling.is_in_assembly and len(sides) == 1:
            rows, columns = self._streams(tile, [*depth, Coordinate()])
            ahead, taps = self._ahead(tile, depth), self.tiling.shared_taps
            trips, copies = sides[0] // taps, copies if taps == 1 else 1
            assembly = AssemblyLoop(
                self.tiling.dot, self.tiling.crossed, rows, columns, ahead, trips, copies, taps, self.tiling.real_pixels
            )
            return assembly.added(self.fn, sums)
        if math.prod(sides) <= most and not self.tiling.is_in_assembly:
            for constants in itertools.product(*map(range, sides)):
                sums = self._step(tile, sums, [*depth, *(Coordinate(constant=each) for each in constants)])
            return sums
        first, stop = self._real_rows(tile) if self.tiling.padding and not depth else (None, sides[0] // copies)
        with self.fn.loop(stop, sums, first) as loop:
            start = stepped(self.fn, loop.index, sides[0], copies)
            for copy in range(copies):
                place = [*depth, start.plus(copy)]
                loop.carried = (
                    self._added(tile, loop.carried, place) if sides[1:] else self._step(tile, loop.carried, place)
                )
        return loop.carried

    def _added_unless_zero(self, tile: Tile, sums: list[Value], depth: Place) -> list[Value]:
        """Goes along the last axis of the depth by the bits of a mask, which are set where any row is not zero."""
        fn, tiling, side = self.fn, self.tiling, self.tiling.depth[-1]
        word = f"i{8 * tiling.dot.left.itemsize * tiling.dot.group}"
        with fn.loop(steps(side, STEPS_A_MASK), sums) as masks:
            first, flags = stepped(fn, masks.index, side, STEPS_A_MASK), []
            for at in range(0, STEPS_A_MASK, tiling.lanes):
                places = (self.context.address(self.left, [*row, *depth, first.plus(at)]) for row in tile.rows)
                rows = (fn.load(place, word, tiling.lanes, here=True) for place in places)
                flags.append(fn.binary("icmp ne", functools.reduce(functools.partial(fn.binary, "or"), rows), 0))
            # The last mask overlaps the one before. Its first new step is always taken, since a loop must make a trip.
            old = fn.binary("sub", fn.binary("mul", masks.index, STEPS_A_MASK), first.variable)
            mask = fn.binary("or", fn.binary("lshr", fn.mask(fn.concatenate(flags)), old), 1)
            start = fn.binary("add", first.variable, old)
            with fn.loop(fn.overloaded("ctpop", mask), [mask, *masks.carried]) as loop:
                left, *sums = loop.carried
                place = [*depth, Coordinate(fn.binary("add", start, fn.overloaded("cttz", left, literal(1, "i1"))))]
                if tiling.is_in_assembly:
                    step = AssemblyLoop(tiling.dot, False, *self._streams(tile, place), Stream([], 0), 1, 1)
                    sums = step.added(fn, sums)
                else:
                    sums = self._step(tile, sums, place)
                loop.carried = [fn.binary("and", left, fn.binary("sub", left, 1)), *sums]
            masks.carried = loop.carried[1:]
        return masks.carried

    def _real_rows(self, tile: Tile) -> tuple[Value, Value]:
        """Where the rows of the tile's windows start and stop being more than padding."""
        fn, padding, row = self.fn, self.tiling.padding, tile.rows[0][-3]
        assert padding is not None
        top = fn.binary("mul", fn.binary("add", row.variable, row.constant), padding.stride)
        first, stop = (fn.binary("sub", literal(each), top) for each in (padding.rows.start, padding.rows.stop))
        return fn.overloaded("smax", first, literal(0)), fn.overloaded("smin", stop, literal(self.tiling.depth[0]))

    def _streams(self, tile: Tile, depth: Place) -> tuple[Stream, Stream]:
        """What the step at `depth` reads of the rows and of the columns."""
        tiling, parts = self.tiling, self.context.address_parts
        depths = [[*depth, Coordinate(constant=half), Coordinate()] for half in (0, 1)] if tiling.crossed else [depth]
        rows = [parts(self.left, [*place, *each]) for place in tile.rows for each in depths]
        columns = [
            parts(self.read, [*panel, *each, Coordinate(constant=vector * tiling.lanes)])
            for panel in tile.panels
            for vector in range(self.read.shape[-2] // tiling.lanes)
            for each in depths
        ]
        return (
            Stream(rows, self.left.strides[tiling.rank + len(depth) - 1] * self.left.buffer.dtype.itemsize),
            Stream(columns, self.read.strides[len(tile.panels[0]) + len(depth) - 1] * self.read.buffer.dtype.itemsize),
        )

    def _step(self, tile: Tile, sums: list[Value], depth: Place) -> list[Value]:
        fn, lanes, dot = self.fn, self.tiling.lanes, self.tiling.dot
        groups, vectors = ([fn.moved(*parts) for parts in stream.firsts] for stream in self._streams(tile, depth))
        element, stored = element_type(dot.left), element_type(self.read.buffer.dtype)
        word = f"i{8 * dot.left.itemsize * dot.group}" if dot.group > dot.parts else element
        loaded = (fn.load(at, stored, lanes * dot.group, here=True) for at in vectors)
        columns = [column for value in loaded for column in self._expanded(value, element)]
        new: list[Value] = []
        if dot.rows > 1:
            run = lanes * dot.group // dot.rows
            columns = [fn.shuffle(each, range(at, at + run)) for each in columns for at in range(0, each.lanes, run)]
        for first in range(0, len(groups), dot.rows):
            words = fn.concatenate([fn.load(at, word, dot.parts, here=True) for at in groups[first:][: dot.rows]])
            spread = words if dot.rows > 1 else fn.shuffle(words, [*range(dot.parts)] * lanes)
            spread = fn.cast("bitcast", spread, element)
            for column in columns:
                new.append(dot_step(fn, dot, sums[len(new)], spread, column))
        return new

    def _expanded(self, stored: Value, element: str) -> list[Value]:
        fn, compression = self.fn, self.tiling.compression
        if compression is Compression.BF16:
            return [wide_factor(fn, stored, BF16)]
        if compression is Compression.FP16:
            return [fn.cast("fpext", fn.cast("bitcast", stored, "half"), element)]
        if compression is Compression.INT4:
            return [fn.binary("ashr", each, 4) for each in (fn.binary("shl", stored, 4), stored)]
        return [fn.cast("sext", stored, element)]

    def _ahead(self, tile: Tile, depth: Place) -> Stream:
        """Each tile of a block asks for its share of the next panel, so that memory is busy all the while."""
        fn, at, item = self.fn, len(tile.panels[0]), self.packed.buffer.dtype.itemsize
        panel, step = (math.prod(self.packed.shape[first:]) * item for first in (at, at + len(depth) + 1))
        share = steps(step, tile.among)
        if self.packed.buffer.nbytes <= STREAMED_BYTES or share > CACHE_LINE or self.tiling.is_unpacked:
            return Stream([], 0)
        strides = tuple(stride * item // step * share for stride in self.packed.strides[at:])
        offsets = [
            fn.binary("mul", tile.number, panel // tile.among),
            *self.context.terms(strides, [each.variable for each in depth]),
        ]
        return Stream(
            [(functools.reduce(fn.moved, offsets, self.context.address(self.packed, tile.panels[0])), panel)], share
        )
