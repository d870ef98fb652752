"""The template for integer depthwise convolutions, with a group of two or four taps to an instruction.

It walks along a row of the input with one vector of channels. Each step interleaves the elements that are new to it in
groups, and adds each group to every window that holds it, so nothing is loaded or interleaved twice. A group of four
has room for the row below a 3x3 window, so it serves two rows of the result.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Compilation, FastPath, Kernel, View
from tosa_core.plugin import Shape
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.epilogues import starting_values
from tosa_jit_backend.schedule.narrowing import in_pack_order, pack_order
from tosa_jit_backend.target import I16, DotInstruction, Machine

MOST_TAPS = 121
MOST_HELD_WEIGHTS = 12  # vectors, to leave registers for the sums and the epilogue
Tap = tuple[int, int]  # row and column in a window


class _Use(NamedTuple):
    """One multiplication of a step: some of its window's elements, for a window so many steps ahead and rows below."""

    group: tuple[Tap, ...]
    ahead: int
    below: int
    taps: tuple[Tap | None, ...]  # what they are in that window; None has the weight 0


class DepthwiseSchedule:
    def __init__(self, kernel: Kernel, machine: Machine, dot: DotInstruction, compilation: Compilation) -> None:
        self.dot, self.width = dot, machine.vector_bytes // 4
        self.lanes = self.width if kernel.shape[-1] < 2 * self.width else 2 * self.width
        in_order = in_pack_order(kernel, self.width, False, compilation)
        self.kernel, self.is_pack_ordered = in_order or kernel, in_order is not None
        # x86 interleaves pairs cheaply only within 128 bits, so their sums are kept in that order.
        is_woven = self.lanes > self.width and (self.is_pack_ordered or not (machine.permutes_bytes and dot.group == 4))
        self.order = pack_order(self.width) if is_woven else list(range(self.lanes))
        self.sum, self.start = starting_values(self.kernel, only_constants=True)
        rank, views = len(kernel.shape), [arg.view for arg in kernel.reductions()[0].args if arg.view]
        rows, columns = _window(kernel, machine)
        self.left, self.right = (v if len(kernel.reduced) == 2 else v.split(rank, rows, columns) for v in views)
        slides = (n for n in range(1, columns) if n * self.left.strides[-1] == self.left.strides[rank - 2])
        has_room = dot.group > 2 and rows % dot.group and rank > 2
        self.rows = 2 if has_room and self.left.strides[rank - 3] == self.left.strides[rank] else 1  # of the result
        self.uses = _uses(rows, columns, next(slides, columns), dot.group, self.rows)
        self.weights = self._packed_weights()
        # With registers for its weights and scales, a step finishes its own results.
        self.is_direct = machine.registers > 16 and len(self.uses) * self.lanes // self.width <= MOST_HELD_WEIGHTS

    @staticmethod
    def of(kernel: Kernel, machine: Machine, compilation: Compilation) -> DepthwiseSchedule | None:
        """None where the template does not apply."""
        rank, node = len(kernel.shape), next((node for node in kernel.reductions() if node.op == "dot"), None)
        if node is None or rank < 2 or node.kind.is_float or node.bits > 32:
            return None
        left, right = (arg.view for arg in node.args)
        assert left is not None and right is not None
        is_narrow = all(np.can_cast(view.buffer.dtype, I16) for view in (left, right))
        is_small = len(kernel.reduced) <= 2 and math.prod(kernel.reduced) <= MOST_TAPS
        has_vectors = left.strides[rank - 1] == 1 and kernel.shape[-1] >= machine.vector_bytes // 4
        is_fixed = right.buffer.data is not None and not any(right.strides[: rank - 1])
        if not (is_narrow and is_small and has_vectors and is_fixed and compilation.wants(FastPath.DEPTHWISE_TEMPLATE)):
            return None
        dot, is_tall = machine.dots()[0], _window(kernel, machine)[0] > 2
        takes_bytes = dot.group == 4 and dot.left == left.buffer.dtype and node.args[1].bits == 8
        if not (takes_bytes and compilation.takes(FastPath.DEPTHWISE_BYTES, is_tall)):
            dot = next(dot for dot in machine.dots() if dot.left == I16)
        compilation.count(FastPath.DEPTHWISE_TEMPLATE, dot.group > 1)
        return DepthwiseSchedule(kernel, machine, dot, compilation) if dot.group > 1 else None

    def _packed_weights(self) -> View:
        """As [blocks of channels, uses, lanes in their order, group]."""
        channels, rank = self.kernel.shape[-1], len(self.kernel.shape)
        taps = self.right.permute([rank - 1, rank, rank + 1]).array()
        groups = np.zeros((channels, len(self.uses), self.dot.group), self.dot.right)
        for number, use in enumerate(self.uses):
            for side, tap in enumerate(use.taps):
                groups[:, number, side] = taps[:, tap[0], tap[1]] if tap else 0
        firsts = np.minimum(np.arange(0, channels, self.lanes), channels - self.lanes)
        blocks = groups[firsts[:, None] + self.order].swapaxes(1, 2)
        return View.of_array(blocks.reshape(len(firsts), len(self.uses), -1))


def _window(kernel: Kernel, machine: Machine) -> Shape:
    """A row of taps keeps a sum in registers for each, so a long one is taken as a column."""
    if len(kernel.reduced) == 2:
        return kernel.reduced
    return (*kernel.reduced, 1) if kernel.reduced[0] > machine.registers // 2 else (1, *kernel.reduced)


def _groups(rows: int, new: range, size: int) -> list[tuple[Tap, ...]]:
    """Runs down each new column. A short one repeats its last row, but pairs take an odd row across."""
    whole = rows - rows % 2 if size == 2 else rows
    groups = [
        tuple((min(row, rows - 1), column) for row in range(first, first + size))
        for column in new
        for first in range(0, whole, size)
    ]
    return groups + [((whole, max(column - 1, 0)), (whole, column)) for column in new[::-2] if whole < rows]


def _uses(rows: int, columns: int, slide: int, size: int, result_rows: int) -> list[_Use]:
    """Covers each tap once for each row of the result, for windows that move `slide` columns a step."""
    groups, uses = _groups(rows + result_rows - 1, range(columns - slide, columns), size), []
    for below in range(result_rows):
        left = set(itertools.product(range(rows), range(columns)))
        for wanted, ahead, group in itertools.product(range(size, 0, -1), range(steps(columns, slide)), groups):
            moved = [(row - below, column - ahead * slide) for row, column in group]
            taps = tuple(tap if tap in left and tap not in moved[at + 1 :] else None for at, tap in enumerate(moved))
            if size - taps.count(None) == wanted:
                left -= set(taps)
                uses.append(_Use(group, ahead, below, taps))
    return sorted(uses, key=lambda use: groups.index(use.group))
