"""Replaces a costly function of one 8-bit value by a table, and drops checks that no such value fails.

A function of two, of which one is the same along each row, can have a table for every value of that one. Softmax and
layer norm are mostly such functions.
"""

from __future__ import annotations

import math

import numpy as np

from tosa_core.graph import Shape
from tosa_core.graph.dtypes import Array
from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import Expr, Kind, Rows, const, constant, gather, in_order, remade
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel, is_reduction
from tosa_core.ir.primitives import PRIMITIVES, bits_for
from tosa_core.ir.target import Target
from tosa_core.ir.views import View

MAX_ENTRIES = 256
# Each row loads its own table, so short rows gain nothing, and a small kernel would wait for the tables to reach it.
SHORTEST_ROW, LEAST_ELEMENTS = 64, 1 << 13
Sources = tuple[Expr, ...]  # the small integers that a node is a function of; a row's value comes second


def tabulate(kernel: Kernel, target: Target, compilation: Compilation) -> Kernel:
    pays = math.prod((kernel.shape + kernel.reduced)[-1:]) >= SHORTEST_ROW and kernel.work >= LEAST_ELEMENTS
    if target.byte_table_cost and compilation.wants(FastPath.ROW_TABLE, pays) and (by_row := _row_values(kernel)):
        kernel = _tabulated(kernel, by_row, target, compilation)
    return _tabulated(kernel, set(), target, compilation)


def row_lookup(index: Expr) -> tuple[Expr, Expr] | None:
    """The entry and the table, if a gather's index has the form that a table for each row gives it."""
    if index.op != "add" or index.args[1].op != "shl":
        return None
    entry, (table, count) = index.args[0], index.args[1].args
    return (entry, table) if count.lo == count.hi == MAX_ENTRIES.bit_length() - 1 and _is_small(entry) else None


def _is_small(node: Expr) -> bool:
    return node.kind is Kind.INT and node.op != "const" and node.hi - node.lo < MAX_ENTRIES


def _row_values(kernel: Kernel) -> set[Expr]:
    """The small integers that stay the same along the last axis."""
    steady: set[Expr] = set()
    for node in kernel.nodes():
        if not is_reduction(node) and steady.issuperset(node.args) and not (node.view and any(node.view.strides[-1:])):
            steady.add(node)
    return set(filter(_is_small, steady))


def _tabulated(kernel: Kernel, by_row: set[Expr], target: Target, compilation: Compilation) -> Kernel:
    """With `by_row`, only the functions of two values become tables."""
    path, nodes = FastPath.ROW_TABLE if by_row else FastPath.TABLE, kernel.nodes()
    sources: dict[Expr, Sources] = {}  # a node may be its own
    cost: dict[Expr, float] = {}
    shape: dict[Expr, Shape] = {}
    tables: set[Expr] = set()
    for node in nodes:
        varying = [arg for arg in node.args if arg.op != "const"]
        if node.op != "const":
            shape[node] = node.view.shape if node.view else kernel.shape if is_reduction(node) else shape[varying[0]]
        is_function = (node.op in PRIMITIVES or _is_lookup(node)) and all(arg in sources for arg in varying)
        found = sorted({each for arg in varying for each in sources.get(arg, ())}, key=by_row.__contains__)
        if is_function and (len(found) == 1 or [each in by_row for each in found] == [False, True]):
            reading = target.byte_table_cost if target.byte_table_cost and _is_small(node) else target.table_cost
            own = reading if node.op == "gather" else _own_cost(node, target)
            sources[node] = tuple(found)
            cost[node] = own + sum(cost[arg] for arg in varying if arg not in by_row or len(found) == 1)
            suits = not by_row or (len(found) == 2 and _is_small(node))
            if suits and cost[node] and compilation.wants(path, cost[node] > reading):
                tables.add(node)
                cost[node] = reading
        elif _is_small(node):
            sources[node], cost[node] = (node,), 0
    values = _Values(sources)
    passing = {c.holds for c in kernel.checks if c.holds in sources and values.of(c.holds).all()}
    if not passing and not tables:
        return kernel
    needed = set(kernel.roots()) - passing
    for node in reversed(nodes):
        if node in needed:
            needed.update(sources[node] if node in tables else node.args)
    tables &= needed
    compilation.count(path, len(tables))
    new: dict[Expr, Expr] = {}

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node in passing:
            new[node] = const(1, Kind.BOOL)
        elif node in tables:
            new[node] = _lookup(values.of(node), sources[node], new, shape[node]).within(node.lo, node.hi)
        else:
            new[node] = remade(node, args, node.view) if node in needed else node
        return new[node]

    return kernel.rewritten(change)


def _own_cost(node: Expr, target: Target) -> float:
    """Where tables work on vectors of bytes, so do clamps and offsets."""
    is_bytewise = target.byte_table_cost and node.op in ("add", "min", "max") and _is_small(node)
    return 0.25 if is_bytewise else PRIMITIVES[node.op].cost


def _is_lookup(node: Expr) -> bool:
    view = node.view
    return node.op == "gather" and view is not None and view.buffer.data is not None and not any(view.strides)


def _lookup(entries: Array, sources: Sources, new: dict[Expr, Expr], shape: Shape) -> Expr:
    is_bool, index, first = entries.dtype == np.bool_, new[sources[0]], sources[0].lo
    if entries.dtype.kind != "f":
        entries = entries.astype(f"int{bits_for(int(entries.min()), int(entries.max()))}")
    for row in sources[1:]:
        entries = np.pad(entries, ((0, 0), (0, MAX_ENTRIES - entries.shape[1])), "edge")
        index, first = index + new[row] * MAX_ENTRIES, first + row.lo * MAX_ENTRIES
    table = View.of_array(entries).permute([]).broadcast(shape)
    value = gather(table, index, Rows(first, first + entries.size - 1, 1))
    return value > 0 if is_bool else value


class _Values:
    """Evaluates nodes on every value of their sources, by letting them fold. A row's value has the first axis."""

    def __init__(self, sources: dict[Expr, Sources]) -> None:
        self._sources = sources
        self._folded: dict[Sources, dict[Expr, Expr]] = {}

    def of(self, root: Expr) -> Array:
        origins = self._sources[root][::-1]
        shape, folded = tuple(each.hi - each.lo + 1 for each in origins), self._folded.setdefault(origins, {})
        if not folded:
            for origin, grid in zip(origins, np.indices(shape, sparse=True), strict=True):
                folded[origin] = constant(grid + origin.lo, shape)
        for node in in_order([root], folded.__contains__):
            if node not in folded:
                args = tuple(folded[arg] for arg in node.args)
                if node.view is None:
                    folded[node] = remade(node, args, None)
                else:
                    folded[node] = gather(node.view.permute([]).broadcast(shape), args[0], node.param)
        return np.broadcast_to(folded[root].values(), shape)
