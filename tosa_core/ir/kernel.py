"""A kernel: one loop nest, with its reductions, checks and stores."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tosa_core.errors import TosaError, failed_check
from tosa_core.graph import Operator, Shape
from tosa_core.ir.expr import Expr, in_order, remade
from tosa_core.ir.views import POSITIONS, Buffer, View, merge_axes


class Store(NamedTuple):
    target: Expr  # a load or a gather: the place that it would read
    value: Expr  # converted to the buffer's type, which holds it

    @property
    def view(self) -> View:
        assert self.target.view is not None
        return self.target.view


class Check(NamedTuple):
    """A REQUIRE, or an ERROR_IF on an operand that is not known until the graph runs."""

    holds: Expr
    operator: Operator
    rule: str
    values: dict[str, Expr]  # for the message; empty once kernels are fused
    inside: bool = False  # evaluated for each element of the reduction, not once for its result
    illegal: bool = False

    def error(self, index: tuple[int, ...] | None = None, values: dict[str, float] | None = None) -> TosaError:
        return failed_check(self.operator, self.rule, self.illegal, index, values)


def is_reduction(node: Expr) -> bool:
    return node.op in ("reduce", "dot")


@dataclass(eq=False, slots=True)
class Kernel:
    """For each element of `shape`, in any order: reductions over `reduced`, then checks and stores.

    Views under a reduction or an inside check have the shape `shape + reduced`; all others have `shape`. Reductions
    do not nest, and a kernel with a dot has no other. No kernel reads an element that it writes.
    `verifier.py` holds programs to these rules.
    """

    shape: Shape
    stores: list[Store]
    checks: list[Check] = field(default_factory=list)
    operators: tuple[Operator, ...] = ()
    reduced: Shape = ()

    @property
    def work(self) -> int:
        return math.prod(self.shape) * math.prod(self.reduced)

    @property
    def label(self) -> str:
        """For people: what it does, and at what size."""
        kinds = [node.param if isinstance(node.param, str) else node.op for node in self.reductions()]
        sides = ["x".join(map(str, shape)) or "1" for shape in (self.shape, self.reduced)]
        return f"{kinds[0]} {sides[0]} over {sides[1]}" if kinds else f"map {sides[0]}"

    def roots(self) -> list[Expr]:
        checked = (node for check in self.checks for node in (check.holds, *check.values.values()))
        return [*checked, *(node for store in self.stores for node in store)]

    def nodes(self) -> list[Expr]:
        return in_order(self.roots())

    def reductions(self) -> list[Expr]:
        return [node for node in in_order(self.roots(), is_reduction) if is_reduction(node)] if self.reduced else []

    def without_idle_loops(self) -> Kernel:
        """Without `reduced`, if nothing is left that goes over it."""
        is_idle = self.reduced and not self.reductions() and not any(check.inside for check in self.checks)
        return replace(self, reduced=()) if is_idle else self

    def reads(self) -> list[Expr]:
        """Its loads and gathers from memory."""
        targets = {store.target for store in self.stores}
        return [n for n in self.nodes() if n.view is not None and n.view.buffer is not POSITIONS and n not in targets]

    def buffers(self) -> list[Buffer]:
        found = (node.view.buffer for node in self.nodes() if node.view is not None)
        return [buffer for buffer in dict.fromkeys(found) if buffer is not POSITIONS]

    def rewritten(self, change: Callable[[Expr, tuple[Expr, ...]], Expr]) -> Kernel:
        """A copy in which each node is `change(node, its changed arguments)`. Checks that cannot fail are dropped."""
        new: dict[Expr, Expr] = {}
        for node in self.nodes():
            new[node] = change(node, tuple(map(new.__getitem__, node.args)))
        checks = [
            check._replace(holds=new[check.holds], values={name: new[node] for name, node in check.values.items()})
            for check in self.checks
            if not new[check.holds].lo
        ]
        return replace(self, stores=[Store(new[target], new[value]) for target, value in self.stores], checks=checks)

    def reindexed(self, change: Callable[[View], View | None]) -> Kernel | None:
        """A copy with every view changed, or None if one cannot be. The caller sets its shape."""
        views = {node.view: change(node.view) for node in self.nodes() if node.view is not None}
        if None in views.values():
            return None
        return self.rewritten(lambda node, args: remade(node, args, node.view and views[node.view]))

    def with_views(self, change: Callable[[View], View], shape: Shape) -> Kernel:
        """A copy over another shape, for a change that suits every view."""
        kernel = self.reindexed(change)
        assert kernel is not None
        return replace(kernel, shape=shape)

    def with_values(self, values: Mapping[View, Expr]) -> Kernel:
        """The same kernel, with each of these values in place of the loads of its view."""

        def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
            if node.op == "load" and node.view and node.view in values:
                return values[node.view].within(node.lo, node.hi)
            return remade(node, args, node.view)

        return self.rewritten(change)

    def with_buffers(self, others: Mapping[Buffer, Buffer]) -> Kernel:
        """The same kernel, with each of these buffers in another's place."""
        if others.keys().isdisjoint(self.buffers()):
            return self
        return self.with_views(lambda view: view._replace(buffer=others.get(view.buffer, view.buffer)), self.shape)

    def merged(self) -> Kernel:
        """The same kernel on the fewest axes, but at least one. A dot keeps its last axis for the columns."""
        views = list({node.view: None for node in self.nodes() if node.view is not None})
        rank = len(self.shape)
        inside = [view for view in views if len(view.shape) > rank]
        apart = 1 if any(node.op == "dot" for node in self.reductions()) else 0
        outer = merge_axes(self.shape[: rank - apart], [view.strides for view in views])
        outer += [(self.shape[-1], tuple(view.strides[rank - 1] for view in views))] * apart if apart else []
        outer = outer or [(1, (0,) * len(views))]
        inner = merge_axes(self.reduced, [view.strides[rank:] for view in inside]) or [(1, (0,) * len(inside))]
        shape, reduced = tuple(side for side, _ in outer), tuple(side for side, _ in inner) if self.reduced else ()
        new = {
            view: View(view.buffer, shape, tuple(s[at] for _, s in outer), view.offset) for at, view in enumerate(views)
        }
        for at, view in enumerate(inside):
            new[view] = View(
                view.buffer, shape + reduced, new[view].strides + tuple(s[at] for _, s in inner), view.offset
            )
        return replace(self.with_views(new.__getitem__, shape), reduced=reduced).without_idle_loops()
