"""Questions about what follows a kernel's reductions."""

from __future__ import annotations

import functools

import numpy as np

from tosa_core.ir import POSITIONS, PRIMITIVES, Expr, Kernel, Kind, constant, in_order, is_reduction
from tosa_core.ir.primitives import INT32_BOUNDS

# An epilogue that costs more than this is worth a pass of its own, on full vectors.
HEAVY = 20
LONG = 16


def starting_values(kernel: Kernel, only_constants: bool) -> tuple[Expr, Expr | None]:
    """What a dot's accumulators end as, and what they start from: the terms by column or by row that it gains first.

    Those are its bias and the corrections for zero points.
    """
    (total,) = kernel.reductions()
    nodes, terms = in_order(kernel.roots(), is_reduction), list[Expr]()
    is_integer = total.kind is total.args[0].kind is Kind.INT
    while is_integer and total not in kernel.roots():
        user, *others = (node for node in nodes if total in node.args)
        if others or user.op not in ("add", "sub") or user.args[0] is not total or user.work_bits > 32:
            break
        term = user.args[1]
        if not _is_by_column_or_row(term) or (only_constants and not (term.is_constant and _row_strides(term) == 0)):
            break
        total, terms = user, [*terms, term if user.op == "add" else -term]
    # What is the same in every row comes first, so that the rows share it.
    return total, functools.reduce(_wrapping_sum, sorted(terms, key=_row_strides)) if terms else None


def _wrapping_sum(first: Expr, second: Expr) -> Expr:
    total = first + second
    if not total.is_constant:
        return total.within(*INT32_BOUNDS)
    return constant(total.values().astype(np.int32), total.view.shape if total.view else ())


def _is_by_column_or_row(term: Expr) -> bool:
    nodes = in_order([term])
    views = [node.view for node in nodes if node.view]
    is_plain = all(node.op in ("load", "const", "add", "mul", "shl") and node.work_bits <= 32 for node in nodes)
    is_in_memory = all(view.buffer is not POSITIONS and view.strides[-1] in (0, 1) for view in views)
    varies_both_ways = any(len(view.shape) > 1 and all(view.strides[-2:]) for view in views)
    return is_plain and is_in_memory and not varies_both_ways and term.lo > INT32_BOUNDS[0]  # it may be negated


def _row_strides(term: Expr) -> int:
    return sum(bool(stride) for node in in_order([term]) if node.view for stride in node.view.strides[:-1])


def is_heavy(kernel: Kernel) -> bool:
    nodes = in_order([store.value for store in kernel.stores], is_reduction)
    return sum(PRIMITIVES[node.op].cost for node in nodes if node.op in PRIMITIVES) > HEAVY


def is_long(kernel: Kernel) -> bool:
    return longest_chain(kernel) > LONG


def longest_chain(kernel: Kernel) -> int:
    """Of float instructions, each of which waits for the one before."""
    depth: dict[Expr, int] = {}
    for node in in_order([store.value for store in kernel.stores], is_reduction):
        depth[node] = node.kind.is_float + max((depth.get(arg, 0) for arg in node.args), default=0)
    return max(depth.values(), default=0)
