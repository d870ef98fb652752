"""The loops of an integer depthwise convolution, which `schedule/depthwise.py` explains."""

from __future__ import annotations

from tosa_jit_backend.llvm.builder import Value, literal
from tosa_jit_backend.llvm.dots import dot_step
from tosa_jit_backend.llvm.nest import stepped, task_count, tasks
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, Point, element_type
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.depthwise import DepthwiseSchedule, Tap

LONGEST_RUN = 64  # of outputs along a row


class DepthwiseTemplate:
    def __init__(self, schedule: DepthwiseSchedule, context: Context) -> None:
        self.schedule, self.context, self.fn = schedule, context, context.fn
        self.width, self.lanes = schedule.width, schedule.lanes

    def emit(self) -> int:
        """Writes the kernel's body, and returns its number of tasks."""
        fn, schedule, (*outer, width, channels) = self.fn, self.schedule, self.schedule.kernel.shape
        length, parts = steps(width, steps(width, LONGEST_RUN)), self.lanes // self.width
        counts = [*outer[:-1], *(steps(side, schedule.rows) for side in outer[-1:])]
        counts += [steps(width, length), steps(channels, self.lanes)]
        held, each_step = fn.scratch(4 * length * schedule.rows * self.lanes), schedule.rows * parts
        with tasks(fn, counts) as (*indices, run, block):
            first, channel = stepped(fn, run, width, length).variable, stepped(fn, block, channels, self.lanes)
            rows = [stepped(fn, indices.pop(), side, schedule.rows) for side in outer[-1:]]

            def place(step: Value, back: int = 0, below: int = 0) -> list[Coordinate]:
                along = Coordinate(fn.binary("add", first, step), -back)
                return [*map(Coordinate, indices), *(row.plus(below) for row in rows), along, channel]

            def kept(step: Value, below: int) -> Value:
                return fn.moved(fn.indexed(held, step, 4 * self.lanes), 4 * self.lanes * length * below)

            sums: list[Value] = []
            for early in range(max(use.ahead for use in schedule.uses), 0, -1):
                sums = self._step(place(literal(0), early), block, sums, early)
            with fn.loop(length, sums) as loop:
                sums = self._step(place(loop.index), block, loop.carried, 0)
                loop.carried = sums[each_step:]
                for below in range(schedule.rows):
                    total = fn.concatenate(sums[below * parts :][:parts])
                    if schedule.is_direct:
                        self._finish(place(loop.index, 0, below), total)
                    else:
                        fn.store(kept(loop.index, below), total)
            if not schedule.is_direct:
                # In a loop of its own, the epilogue keeps its constants in registers.
                with fn.loop(length) as loop:
                    for below in range(schedule.rows):
                        total = fn.load(kept(loop.index, below), "i32", self.lanes, here=True)
                        self._finish(place(loop.index, 0, below), total)
        return task_count(counts)

    def _step(self, place: Place, block: Value, sums: list[Value], early: int) -> list[Value]:
        """Opens a window for each row and adds to all the open ones, whose sums are as [window, row, vector].

        Before the row begins, the `early` nearest windows do not exist.
        """
        fn, schedule, dot = self.fn, self.schedule, self.schedule.dot
        parts = [schedule.order[at : at + self.width] for at in range(0, self.lanes, self.width)]
        sums, run = [*sums, *self._opened(place) * schedule.rows], dot.group * self.width
        for number, use in enumerate(schedule.uses):
            if use.ahead < early:
                continue
            # An element without a weight may lie before the row.
            last = use.group[-1][1]
            taps = [tap if used or not early else (tap[0], last) for tap, used in zip(use.group, use.taps, strict=True)]
            first, second = self._halves([self._element(place, tap) for tap in taps])
            for at, part in enumerate(parts):
                picks = [lane + side for lane in part for side in range(0, 2 * first.lanes, self.lanes)]
                groups = fn.cast("bitcast", fn.shuffle(first, picks, second), element_type(dot.left))
                where = Coordinate(block), Coordinate(constant=number), Coordinate(constant=at * run)
                pointer = self.context.address(schedule.weights, where)
                weights = fn.load(pointer, element_type(dot.right), run, here=not schedule.is_direct)
                slot = ((use.ahead - early) * schedule.rows + use.below) * len(parts) + at
                sums[slot] = dot_step(fn, dot, sums[slot], groups, weights)
        return sums

    def _halves(self, elements: list[Value]) -> list[Value]:
        """Two vectors for one shuffle to interleave. Unless it can permute bytes, each has pairs of them as words."""
        fn = self.fn
        if len(elements) == 2:
            return elements
        if self.context.machine.permutes_bytes:
            return [fn.concatenate(elements[:2]), fn.concatenate(elements[2:])]
        words = [fn.cast("zext", each, "i16") for each in elements]
        return [fn.binary("or", words[at], fn.binary("shl", words[at + 1], 8)) for at in (0, 2)]

    def _opened(self, place: Place) -> list[Value]:
        if self.schedule.start is None:
            return [literal(0, "i32", self.width)] * (self.lanes // self.width)
        values = Point(self.context, place, len(place) - 1, self.lanes, hoists=False).full(self.schedule.start, 32)
        order = range(self.lanes) if self.schedule.is_pack_ordered else self.schedule.order
        return [self.fn.shuffle(values, order[at : at + self.width]) for at in range(0, self.lanes, self.width)]

    def _element(self, place: Place, tap: Tap) -> Value:
        pointer = self.context.address(self.schedule.left, [*place, *(Coordinate(constant=each) for each in tap)])
        dtype = self.schedule.left.buffer.dtype
        value = self.fn.load(pointer, element_type(dtype), self.lanes)
        return self.fn.cast("zext" if dtype.kind == "u" else "sext", value, element_type(self.schedule.dot.left))

    def _finish(self, place: Place, total: Value) -> None:
        point = Point(self.context, place, len(place) - 1, self.lanes)
        restore = (
            range(self.lanes)
            if self.schedule.is_pack_ordered
            else [self.schedule.order.index(lane) for lane in range(self.lanes)]
        )
        point.known[self.schedule.sum] = self.fn.shuffle(total, restore)
        point.finish()
