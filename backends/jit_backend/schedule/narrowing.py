"""Brings 32-bit results down to 16 or 8 bits by saturating, so that their clamps run on half as many vectors.

It adds one node to the kernel language: `narrow`, its argument plus `param.offset`, clamped to the node's range.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from tosa_core.ir import (
    Buffer,
    Compilation,
    Expr,
    FastPath,
    Kernel,
    Kind,
    Rows,
    Store,
    View,
    in_order,
    is_reduction,
    remade,
)
from tosa_core.transforms.tables import MAX_ENTRIES, row_lookup

ENTRIES = MAX_ENTRIES  # of a table that a byte can index, which is also the pitch of the tables for rows
WORD_ENTRIES = 512
LARGEST = (1 << 15) - 1
MOST_WOVEN_CONSTANTS = 1 << 16


class Narrow(NamedTuple):
    offset: int
    pack_ordered: bool = False  # the argument's lanes come in `pack_order` order


def unclamped(node: Expr) -> tuple[Expr, int]:
    """A value and an offset whose sum, clamped to the node's range, is the node."""
    offset = 0
    while node.op in ("min", "max", "add") and node.args[1].op == "const":
        offset += node.args[1].param if node.op == "add" else 0
        node = node.args[0]
    return node, offset


def narrow(node: Expr) -> Expr:
    """The same integer, in 16 bits if that is cheaper."""
    if node.kind is not Kind.INT or node.bits > 16:
        return node
    value, offset = unclamped(node)
    if abs(offset) > LARGEST:
        value, offset = value + offset, 0
    is_wide = value.op in ("convert", "scale") or (value.view is None and value.work_bits == 32)
    if not is_wide or value.bits > 32 or value.op == "wrap" or max(node.hi - offset, offset - node.lo - 1) > LARGEST:
        return node
    return Expr("narrow", (value,), Kind.INT, (node.lo, node.hi), Narrow(offset))


def _is_table(gather: Expr) -> bool:
    """Whether it reads one constant table of narrow integers, at indices that need no clamping."""
    view, (index,), (first, last, _) = gather.view, gather.args, gather.param
    assert view is not None
    is_table = view.buffer.data is not None and not any(view.strides) and gather.kind is Kind.INT and gather.bits <= 16
    return is_table and first <= index.lo and index.hi <= last


def is_small_table(gather: Expr) -> bool:
    return _is_table(gather) and gather.args[0].hi - gather.args[0].lo < WORD_ENTRIES


def byte_lookup(node: Expr) -> tuple[Expr, Expr | None] | None:
    """If it reads a byte from a table of 256: the index, and which table if each row has its own."""
    if node.op != "gather" or not _is_table(node) or node.hi - node.lo >= ENTRIES:
        return None
    (index,) = node.args
    if index.hi - index.lo < ENTRIES:
        return index, None
    parts = row_lookup(index)
    if parts is None or parts[1].hi - parts[1].lo >= ENTRIES:
        return None
    ends = parts[0].lo + parts[1].lo * ENTRIES, parts[0].hi + parts[1].hi * ENTRIES
    return parts if ends == (index.lo, index.hi) else None


def narrowed(kernel: Kernel, compilation: Compilation) -> Kernel:
    if not compilation.wants(FastPath.SATURATION):
        return kernel

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op != "gather":
            return remade(node, args, node.view)
        entry, row = row_lookup(args[0]) or (args[0], None)
        shift = 0 if entry.bits == 8 else entry.lo  # to the range of a byte
        if entry.hi - entry.lo >= ENTRIES or (byte := narrow(entry - shift)).op != "narrow":
            return remade(node, args, node.view)
        rows = Rows(node.param.first - shift, node.param.last - shift, node.param.stride)
        index = byte if row is None else byte + row * ENTRIES
        return Expr("gather", (index,), node.kind, (node.lo, node.hi), rows, node.view)

    if any(node.op == "gather" for node in kernel.nodes()):
        kernel = kernel.rewritten(change)
    stores = [Store(s.target, narrow(s.value)) if s.view.buffer.dtype.itemsize <= 2 else s for s in kernel.stores]
    compilation.count(FastPath.SATURATION, any(store.value.op == "narrow" for store in stores))
    return dataclasses.replace(kernel, stores=stores)


def pack_order(lanes: int) -> list[int]:
    """The columns of two vectors of 32-bit lanes which x86, packing them 128 bits at a time, puts in order."""
    return sorted(range(2 * lanes), key=lambda column: column % 8 // 4)


def in_pack_order(kernel: Kernel, lanes: int, operand_too: bool, compilation: Compilation) -> Kernel | None:
    """The kernel for a dot whose sums come in `pack_order` order, if only constants meet them before they are narrowed.

    With `operand_too`, the right operand is reordered to give them so.
    """
    nodes = in_order(kernel.roots(), is_reduction)
    (dot,) = kernel.reductions()
    early, values = {dot}, set[Expr]()
    for node in nodes:
        if node.op != "narrow" and not early.isdisjoint(node.args):
            early.add(node)
            values.update(node.args)
    constants = {node for node in values - early if node.op != "const"}
    late = (arg for node in nodes if node not in early for arg in node.args)
    if kernel.shape[-1] % (2 * lanes) or not early.isdisjoint(kernel.roots()) or not constants.isdisjoint(late):
        return None
    if not all(n.op == "load" and n.is_constant and n.values().size <= MOST_WOVEN_CONSTANTS for n in constants):
        return None
    if any(node.op == "gather" for node in early) or not constants.isdisjoint(kernel.roots()):
        return None
    if (operand_too and not dot.args[1].is_constant) or not compilation.takes(FastPath.PACK_ORDER):
        return None
    columns = (np.arange(0, kernel.shape[-1], 2 * lanes)[:, None] + pack_order(lanes)).ravel()

    def reordered(node: Expr) -> Expr:
        assert node.view is not None
        if not node.view.strides[len(kernel.shape) - 1]:
            return node
        array = node.values().take(columns, len(kernel.shape) - 1)
        buffer = Buffer(array.dtype, array.size, node.view.buffer.bounds, array.reshape(-1))
        return remade(node, (), View.whole(buffer, array.shape).broadcast(node.view.shape))

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.op == "narrow" and node.args[0] in early:
            return Expr("narrow", args, node.kind, (node.lo, node.hi), node.param._replace(pack_ordered=True))
        if node is dot and operand_too:
            args = args[0], reordered(args[1])
        return reordered(node) if node in constants else remade(node, args, node.view)

    return kernel.rewritten(change)
