"""Joins products that apply the same weights to evenly spaced slices of one tensor, as an unrolled LSTM's steps do.

Each has too few rows to hide the reading of its weights. Together they are one product, which reads them once.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import Expr, load, remade
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel, Store
from tosa_core.ir.matrix_product import MatrixProduct
from tosa_core.ir.program import Program
from tosa_core.ir.views import Buffer, View
from tosa_core.transforms.split_reductions import epilogue, totals_view

MOST_ROWS, LEAST_STEPS = 8, 3


class _TimeStep(NamedTuple):
    kernel: Kernel
    product: MatrixProduct
    staging: Kernel | None  # what converts its slice to the type of the left operand
    source: View  # the slice


def join_time_steps(program: Program, compilation: Compilation) -> None:
    changes: dict[Kernel, list[Kernel]] = {}
    for block in program.blocks():
        kernels = [step for step in block if isinstance(step, Kernel)]
        writers = defaultdict[Buffer, list[Kernel]](list)
        for kernel in kernels:
            for store in kernel.stores:
                writers[store.view.buffer].append(kernel)
        groups = defaultdict[Hashable, list[_TimeStep]](list)
        for kernel in kernels:
            if step := _time_step(kernel, writers, compilation):
                groups[_likeness(step)].append(step)
        for group in groups.values():
            offsets = sorted(step.source.offset for step in group)
            gaps = {later - earlier for earlier, later in itertools.pairwise(offsets)}
            if len(gaps) == 1 and 0 not in gaps and compilation.takes(FastPath.TIME_STEPS, len(group) >= LEAST_STEPS):
                changes |= _joined(group, offsets)
    program.replace_kernels(lambda kernel: changes.get(kernel, [kernel]))


def _time_step(kernel: Kernel, writers: dict[Buffer, list[Kernel]], compilation: Compilation) -> _TimeStep | None:
    product = MatrixProduct.of(kernel)
    if product is None or product.right.buffer.data is None or any(check.inside for check in kernel.checks):
        return None
    if not compilation.wants(FastPath.TIME_STEPS, math.prod(kernel.shape[:-1]) <= MOST_ROWS):
        return None
    left, staging, source = product.left, None, product.left
    if left.compact().size == left.buffer.size and len(makers := writers.get(left.buffer, [])) == 1:
        (staging,) = makers
        views = [node.view for node in staging.nodes() if node.view and node is not staging.stores[0].target]
        if len(views) != 1 or staging.reduced or staging.checks or any(node.op == "gather" for node in staging.nodes()):
            return None
        (source,) = views
    is_plain = (
        not (source.buffer.mutable or source.buffer.border or left.buffer.border)
        and source.buffer.size > 0
        and source.buffer.data is None
    )
    return _TimeStep(kernel, product, staging, source) if is_plain else None


def _likeness(step: _TimeStep) -> Hashable:
    """Equal for steps that differ only in their slices' offsets, and in what follows their sums."""
    dot, left = step.product.dot, step.product.left
    nodes = step.staging.nodes() if step.staging else []
    staging = tuple((node.op, repr(node.param), node.lo, node.hi, *map(nodes.index, node.args)) for node in nodes)
    place = step.staging and (step.staging.stores[0].view[1:], left[1:], left.buffer.dtype)
    factors = tuple((each.lo, each.hi) for each in (dot, *dot.args))
    return step.product.right, dot.param, factors, step.source._replace(offset=0), staging, place


def _joined(group: Sequence[_TimeStep], offsets: list[int]) -> dict[Kernel, list[Kernel]]:
    """The first step's place has the whole product, and each one keeps its epilogue."""
    first, count = group[0], len(group)
    kernel, dot, left = first.kernel, first.product.dot, first.product.left.buffer
    operators = tuple(dict.fromkeys(operator for step in group for operator in step.kernel.operators))
    staged = Buffer(left.dtype, count * left.size, left.bounds)

    def for_every_step(view: View) -> View:
        shape = (count, *view.shape)
        if view.buffer is first.source.buffer:
            return View(view.buffer, shape, (offsets[1] - offsets[0], *view.strides), offsets[0])
        return (
            View(staged, shape, (left.size, *view.strides), view.offset)
            if view.buffer is left
            else view.broadcast(shape)
        )

    def factor(node: Expr) -> Expr:
        return remade(node, (), node.view and for_every_step(node.view))

    sums = totals_view(dot, (count, *kernel.shape))
    store = Store(load(sums), remade(dot, tuple(map(factor, dot.args)), None))
    ahead = [first.staging.with_views(for_every_step, (count, *first.staging.shape))] if first.staging else []
    ahead.append(Kernel(sums.shape, [store], [], operators, kernel.reduced))
    places = {offset: at for at, offset in enumerate(offsets)}
    changes: dict[Kernel, list[Kernel]] = {}
    for step in group:
        own = sums.along(0, places[step.source.offset], 1).permute(range(1, len(sums.shape)))
        changes[step.kernel] = [*(ahead if step is first else []), epilogue(step.kernel, {step.product.dot: load(own)})]
    return changes
