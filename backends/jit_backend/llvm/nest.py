"""Loop nests whose outer loops are shared out among threads."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from tosa_jit_backend.llvm.builder import Function, Value, literal
from tosa_jit_backend.llvm.point import Coordinate

# Outer loops are flattened into one range of tasks until it is this long.
ENOUGH_TASKS = 48
SHORT_LOOP = 2


def _shared_levels(counts: Sequence[int]) -> int:
    return next((n for n in range(1, len(counts)) if math.prod(counts[:n]) >= ENOUGH_TASKS), len(counts))


def task_count(counts: Sequence[int]) -> int:
    return math.prod(counts[: _shared_levels(counts)])


def digits(fn: Function, number: Value, counts: Sequence[int]) -> list[Value]:
    """The indices of nested loops that make so many trips each, after `number` trips in all."""
    indices = []
    for at in reversed(range(len(counts))):
        outermost = math.prod(counts[:at]) == 1
        indices.append(
            literal(0) if counts[at] == 1 else number if outermost else fn.binary("urem", number, counts[at])
        )
        if counts[at] > 1 and not outermost:
            number = fn.binary("udiv", number, counts[at])
    return indices[::-1]


@contextlib.contextmanager
def tasks(fn: Function, counts: Sequence[int]) -> Iterator[list[Value]]:
    """Nested loops, of which the function runs the tasks from `%begin` to `%end`."""
    shared, begin, end = _shared_levels(counts), Value("%begin", "i64"), Value("%end", "i64")
    with contextlib.ExitStack() as stack:
        if shared < len(counts) or math.prod(counts[:-1]) == 1 or counts[-1] <= SHORT_LOOP:
            indices = digits(fn, stack.enter_context(fn.loop(end, start=begin)).index, counts[:shared])
            yield indices + [stack.enter_context(fn.loop(count)).index for count in counts[shared:]]
            return
        # The innermost loop stays a loop of its own, so that what does not vary in it is computed outside.
        side = counts[-1]
        rows = fn.binary("udiv", fn.binary("add", end, side - 1), side)
        row = stack.enter_context(fn.loop(rows, start=fn.binary("udiv", begin, side))).index
        first, stop = (fn.binary("sub", each, fn.binary("mul", row, side)) for each in (begin, end))
        inner = fn.loop(fn.overloaded("smin", stop, literal(side)), start=fn.overloaded("smax", first, literal(0)))
        yield [*digits(fn, row, counts[:-1]), stack.enter_context(inner).index]


def stepped(fn: Function, index: Value, side: int, step: int) -> Coordinate:
    """Where a step starts. The last one overlaps the one before, which is harmless, and needs no code of its own."""
    if index.number == 0 or step == 1:
        return Coordinate(index)
    start = fn.binary("mul nuw nsw", index, step)
    return Coordinate(fn.overloaded("umin", start, literal(side - step)) if side % step else start)
