"""How wide a kernel's integers are in its vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tosa_core.ir import Compilation, Expr, FastPath, Kernel, Kind
from tosa_jit_backend.schedule.narrowing import ENTRIES
from tosa_jit_backend.target import Machine


def least_bits(nodes: Sequence[Expr]) -> int:
    """The width in which a kernel's integers are computed at least, since changing width costs more than it saves."""
    widths = (32 if n.kind.is_float else n.work_bits for n in nodes if n.op != "const" and n.kind is not Kind.BOOL)
    return min(max(widths, default=8), 32)


def whole_lanes(nodes: Sequence[Expr], machine: Machine) -> int:
    """How many of a kernel's elements fill a vector."""
    return machine.vector_bytes * 8 // least_bits(nodes)


def sums_bytes(kernel: Kernel, machine: Machine, compilation: Compilation) -> bool:
    """Whether its reductions are sums of bytes, along rows that are long enough for the instruction that does that."""
    nodes = kernel.reductions()
    if not nodes or not machine.byte_sums or kernel.reduced[-1] < machine.vector_bytes:
        return False
    are_sums = all(node.param == "add" and node.kind is Kind.INT and node.bits <= 32 for node in nodes)
    if not are_sums or any(node.args[0].hi - node.args[0].lo >= ENTRIES for node in nodes):
        return False
    inside = (node.view for node in kernel.reads() if node.view and len(node.view.shape) > len(kernel.shape))
    is_along_rows = all(view.strides[-1] in (0, 1) for view in inside)
    return is_along_rows and not any(c.inside for c in kernel.checks) and compilation.wants(FastPath.BYTE_SUMS)
