"""The term for each row in a crossed product, which `schedule/products/crossing.py` explains."""

from __future__ import annotations

import math

from tosa_core.ir import View
from tosa_jit_backend.llvm.builder import Value, literal, vector_literal
from tosa_jit_backend.llvm.dots import dot_step
from tosa_jit_backend.llvm.point import Context, Coordinate, Place
from tosa_jit_backend.target import DotInstruction

UNROLLED_VECTORS = 4


def row_term(context: Context, dot: DotInstruction, left: View, place: Place) -> Value:
    """For the row of `left` at `place`."""
    fn, (*outer, run) = context.fn, left.shape[len(place) :]
    lanes = context.machine.vector_bytes // 2
    whole, rest = divmod(run // 2, lanes)

    def added(total: Value, depth: list[Coordinate], count: int) -> Value:
        first, second = (
            fn.load(context.address(left, [*place, *depth[:-1], depth[-1].plus(skip)]), "i16", lanes, here=True)
            for skip in (0, run // 2)
        )
        if count < lanes:
            first = fn.binary("and", first, vector_literal(tuple(-(lane < count) for lane in range(lanes)), "i16"))
        return dot_step(fn, dot, total, first, second)

    def over(total: Value, depth: list[Coordinate]) -> Value:
        if len(depth) < len(outer):
            with fn.loop(outer[len(depth)], [total]) as loop:
                loop.carried = [over(loop.carried[0], [*depth, Coordinate(loop.index)])]
            return loop.carried[0]
        copies = math.gcd(whole, UNROLLED_VECTORS) if whole > UNROLLED_VECTORS else whole
        if whole:
            with fn.loop(whole // copies, [total]) as loop:
                start = Coordinate(fn.binary("mul", loop.index, copies * lanes))
                for copy in range(copies):
                    loop.carried = [added(loop.carried[0], [*depth, start.plus(copy * lanes)], lanes)]
            total = loop.carried[0]
        return added(total, [*depth, Coordinate(constant=whole * lanes)], rest) if rest else total

    total = over(literal(0, "i32", lanes // 2), [])
    return fn.call(f"llvm.vector.reduce.add.{total.suffix}", literal(0, "i32"), total)
