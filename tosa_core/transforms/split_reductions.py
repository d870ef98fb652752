"""Splits a reduction into kernels that each leave partial totals, and one that combines those."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tosa_core.graph import Shape
from tosa_core.ir.expr import Expr, Kind, load, remade, wrap
from tosa_core.ir.kernel import Kernel, Store, is_reduction
from tosa_core.ir.matrix_product import sum_bounds
from tosa_core.ir.views import Buffer, View

DOT_GROUP = 4  # a run keeps whole groups for a dot-product instruction


def in_pieces(kernel: Kernel, pieces: int) -> list[Kernel]:
    """For more parallel work: equal pieces of the first reduced axis become an axis of the first kernel."""
    rank, shape = len(kernel.shape), (pieces, *kernel.shape)
    length, *other_sides = kernel.reduced
    partials = {node: totals_view(node, shape) for node in kernel.reductions()}

    def by_piece(view: View) -> View:
        if view in partials.values():
            return view
        cut = view.split(rank, pieces, length // pieces)
        return cut.permute([rank, *range(rank), *range(rank + 1, len(cut.shape))])

    def of_partials(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if is_reduction(node):
            args = (load(partials[node].permute([*range(1, rank + 1), 0])),)
        return remade(node, args, node.view)

    stores = [Store(load(view), node) for node, view in partials.items()]
    inside, outside = ([check for check in kernel.checks if check.inside is wanted] for wanted in (True, False))
    first = Kernel(shape, stores, inside, kernel.operators, (length // pieces, *other_sides))
    last = replace(kernel, checks=outside, reduced=(pieces,)).rewritten(of_partials)
    return [first.with_views(by_piece, shape).merged(), last]


def in_narrow_sums(kernel: Kernel, counts: Iterable[int]) -> list[Kernel] | None:
    """For 32-bit accumulators: an integer dot as runs of its last reduced axis, the fewest whose sums all fit."""
    (dot,) = kernel.reductions()
    depth, side = range(len(kernel.shape), len(kernel.shape + kernel.reduced)), kernel.reduced[-1]

    def over(start: int, length: int) -> Expr:
        left, right = (remade(arg, (), arg.view and arg.view.along(depth[-1], start, length)) for arg in dot.args)
        assert right.view is not None
        return Expr("dot", (left, right), Kind.INT, sum_bounds((left.lo, left.hi), right, right.view.shape, depth))

    for count in counts:
        length = -(-side // (DOT_GROUP * count)) * DOT_GROUP
        runs = [(start, min(length, side - start)) for start in range(0, side, length)]
        dots = list(itertools.takewhile(lambda part: part.bits <= 32, itertools.starmap(over, runs)))
        if len(dots) == len(runs):
            places = [load(totals_view(part, kernel.shape)) for part in dots]
            parts = [
                Kernel(kernel.shape, [Store(place, part)], [], kernel.operators, (*kernel.reduced[:-1], length))
                for place, part, (_, length) in zip(places, dots, runs, strict=True)
            ]
            total = functools.reduce(operator.add, places).within(dot.lo, dot.hi)
            return [*parts, epilogue(kernel, {dot: total}).merged()]
    return None


def by_bytes(kernel: Kernel) -> list[Kernel]:
    """For narrower sums: a dot of 16-bit operands as one with the right operand's low bytes, and one with the rest."""
    (dot,) = kernel.reductions()
    left, right = dot.args
    assert right.view is not None
    source, depth = right.view.compact(), range(len(kernel.shape), len(right.view.shape))
    order = source.memory_order()
    back = [order.index(axis) for axis in range(len(order))]
    value = load(source.permute(order)).within(right.lo, right.hi)
    low = wrap(value, 8)
    stores, parts = [], []
    for digit in (low, value - low >> 8):
        place = View.whole(Buffer(np.dtype(np.int16), source.size, (digit.lo, digit.hi)), source.permute(order).shape)
        factor = load(place.permute(back).broadcast(right.view.shape))
        part = Expr("dot", (left, factor), Kind.INT, sum_bounds((left.lo, left.hi), factor, right.view.shape, depth))
        stores.append(Store(load(place), digit))
        parts.append(Store(load(totals_view(part, kernel.shape)), part))
    total = (load(parts[0].view) + (load(parts[1].view) << 8)).within(dot.lo, dot.hi)
    return [
        Kernel(stores[0].view.shape, stores, [], kernel.operators).merged(),
        *(Kernel(kernel.shape, [part], [], kernel.operators, kernel.reduced) for part in parts),
        epilogue(kernel, {dot: total}).merged(),
    ]


def with_separate_epilogue(kernel: Kernel) -> list[Kernel]:
    """The reductions alone, and then what follows them as a kernel of its own."""
    totals = {node: load(totals_view(node, kernel.shape)) for node in kernel.reductions()}
    stores = [Store(place, node) for node, place in totals.items()]
    first = Kernel(kernel.shape, stores, [c for c in kernel.checks if c.inside], kernel.operators, kernel.reduced)
    return [first, epilogue(kernel, {node: load(place.view) for node, place in totals.items() if place.view})]


def epilogue(kernel: Kernel, totals: dict[Expr, Expr]) -> Kernel:
    """What follows the kernel's reductions, given their values."""
    outside = Kernel(kernel.shape, kernel.stores, [c for c in kernel.checks if not c.inside], kernel.operators)
    return outside.rewritten(lambda node, args: totals[node] if node in totals else remade(node, args, node.view))


def totals_view(node: Expr, shape: Shape) -> View:
    if node.kind.is_float:
        return View.whole(Buffer(node.kind.dtype, math.prod(shape)), shape)
    return View.whole(Buffer(np.dtype(f"int{max(node.work_bits, 32)}"), math.prod(shape), (node.lo, node.hi)), shape)
