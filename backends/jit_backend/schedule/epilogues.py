"""Questions about what follows a kernel's reductions."""

from __future__ import annotations

from tosa_core.ir import PRIMITIVES, Expr, Kernel, Kind, in_order, is_reduction

# An epilogue that costs more than this is worth a pass of its own, on full vectors.
HEAVY = 20
LONG = 16


def starting_values(kernel: Kernel) -> tuple[Expr, Expr | None]:
    """What a dot's accumulators end as, and the constant that they start from, if the dot only has one added to it."""
    (dot,) = kernel.reductions()
    users = [node for node in in_order(kernel.roots(), is_reduction) if dot in node.args]
    if len(users) != 1 or dot in kernel.roots() or users[0].op != "add" or dot.args[0].kind is not Kind.INT:
        return dot, None
    start = users[0].args[1]
    is_by_column = start.view is None or (start.view.strides[-1] == 1 and not any(start.view.strides[:-1]))
    return (users[0], start) if start.is_constant and is_by_column and users[0].work_bits <= 32 else (dot, None)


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
