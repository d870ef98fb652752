"""Moves an elementwise kernel into each of the kernels that write a part of its operand.

A CONCAT has such parts, and so has a TRANSPOSE_CONV2D. The RESCALE after one then needs no wide buffer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from tosa_core.ir.compilation import Compilation
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel
from tosa_core.ir.program import Program, Step
from tosa_core.ir.views import Buffer, View, merge_axes

MOST_PARTS = 64
SHORTEST_RUN = 8  # of a part, below which its vectors would be mostly empty


def fuse_into_parts(program: Program, compilation: Compilation) -> None:
    users = program.users()
    for block in program.blocks():
        writers, moved = defaultdict[Buffer, list[Kernel]](list), set[Step]()
        for step in block:
            if not isinstance(step, Kernel):
                writers.clear()
                continue
            operand, results = _only_operand(step), {store.view.buffer for store in step.stores}
            parts = writers[operand.buffer] if operand else []
            is_alone = operand and 1 < len(parts) == users[operand.buffer] - 1
            # It must not pass a kernel that writes its result too, as the fill of a PAD does.
            if operand and is_alone and not any(map(writers.get, results)) and _move(step, operand, parts, compilation):
                moved.add(step)
                users.update(dict.fromkeys(results, len(parts) - 1))
            for buffer in results:
                writers[buffer] += parts if step in moved else [step]
        block[:] = [step for step in block if step not in moved]


def _only_operand(kernel: Kernel) -> View | None:
    """If it turns one whole buffer into one no wider, element by element, with the help of constants alone."""
    if kernel.reduced or len(kernel.stores) != 1 or kernel.stores[0].target.args:
        return None
    reads = [node for node in kernel.reads() if node.view and node.view.buffer.data is None]
    views = {node.view for node in reads if node.view}
    if len(views) != 1 or any(node.args for node in reads):
        return None
    (view,), result = views, kernel.stores[0].view
    is_plain = not (view.buffer.mutable or view.buffer.border or result.buffer.mutable)
    is_in_order = view.permute(view.memory_order()).is_whole and view.memory_order() == result.memory_order()
    return view if is_plain and is_in_order and result.buffer.dtype.itemsize <= view.buffer.dtype.itemsize else None


def _move(kernel: Kernel, operand: View, parts: Sequence[Kernel], compilation: Compilation) -> bool:
    buffer, order = operand.buffer, operand.memory_order()
    if any(len(part.stores) != 1 or part.stores[0].target.args for part in parts):
        return False
    places = [part.stores[0].view for part in parts]
    reads_parts = any(node.view and node.view.buffer is buffer for part in parts for node in part.reads())
    if reads_parts or sum(place.size for place in places) != buffer.size:  # some would be written twice
        return False
    scattered = sum(place.size for place in places if _run(place) < SHORTEST_RUN)
    if not compilation.wants(FastPath.FUSED_PARTS, len(parts) <= MOST_PARTS and scattered <= buffer.size // 8):
        return False
    copies = [kernel.reindexed(partial(_seen_from, place, order)) for place in places]
    if None in copies:
        return False
    for part, copy in zip(parts, filter(None, copies), strict=True):
        joined = copy.with_values({part.stores[0].view: part.stores[0].value})
        part.stores, part.checks = joined.stores, part.checks + joined.checks
        part.operators = tuple(dict.fromkeys(part.operators + kernel.operators))
    compilation.count(FastPath.FUSED_PARTS)
    return True


def _seen_from(place: View, order: Sequence[int], view: View) -> View | None:
    return view.permute(order).through(place)


def _run(place: View) -> int:
    """How many of its elements lie side by side."""
    return max((side for side, (stride,) in merge_axes(place.shape, [place.strides]) if stride == 1), default=1)
