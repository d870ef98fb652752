"""Fills the vectors of an integer convolution that has few output channels with those of neighbouring pixels.

Several pixels' windows become one wider window, and each pixel's weights get zeros where that window is not its own.
Floats are left alone, since a zero would not hide an infinity. A depthwise convolution only repeats its weights.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Compilation, Expr, FastPath, Kernel, Kind, MatrixProduct, View, in_order, is_reduction, remade
from tosa_core.plugin import Array
from tosa_core.transforms.split_reductions import with_separate_epilogue
from tosa_jit_backend.target import Machine

MOST_WORK = 0.8  # of the vectors' work before
LEAST_PIXELS_APART = 4  # in a group, to pay for an epilogue of its own
EPILOGUE_TERMS = 48  # an epilogue costs as much as so many terms of the sum


class _Grouping(NamedTuple):
    pixels: int
    left: View
    weights: Array  # as [columns, *depth]
    pays: bool


def with_grouped_pixels(kernel: Kernel, machine: Machine, compilation: Compilation) -> list[Kernel]:
    """A second kernel has the epilogue, if the pixels of its operands or results do not lie side by side."""
    dot = next((node for node in kernel.reductions() if node.op == "dot"), None)
    if dot is None or len(kernel.shape) < 2 or dot.kind.is_float or dot.args[0].kind.is_float:
        return [kernel]
    product, lanes = MatrixProduct.of(kernel), machine.vector_bytes // 4
    grouping = _dense(kernel, product, lanes) if product else _depthwise(kernel, dot, 2 * lanes)
    if grouping is None or not compilation.wants(FastPath.GROUPED_PIXELS, grouping.pays):
        return [kernel]
    rank, pixels = len(kernel.shape), grouping.pixels
    shape, reduced = grouping.left.shape[:rank], grouping.left.shape[rank:]

    def regrouped(view: View) -> View | None:
        if view.buffer.data is None or view.buffer.opaque or view.strides[-2] or not view.strides[-1]:
            return view.reshape(shape)
        return View.of_array(np.tile(view.compact().array(), pixels)).broadcast(shape)

    outside = (node for node in in_order(kernel.roots(), is_reduction) if node.view)
    views = {
        node: None if node.args and any(node.view.strides) else regrouped(node.view) for node in outside if node.view
    }
    if None in views.values():
        if grouping.pixels < LEAST_PIXELS_APART and not compilation.forces(FastPath.GROUPED_PIXELS):
            return [kernel]
        sums, rest = with_separate_epilogue(kernel)
        return [*with_grouped_pixels(sums, machine, compilation), rest.merged()]
    right = View.of_array(grouping.weights).broadcast(shape + reduced)
    factors = (
        remade(dot.args[0], (), grouping.left),
        Expr("load", (), Kind.INT, right.buffer.bounds or (0, 1), view=right),
    )

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        return remade(node, factors if node is dot else args, views.get(node, node.view))

    compilation.count(FastPath.GROUPED_PIXELS)
    return [replace(kernel.rewritten(change), shape=shape, reduced=reduced)]


def _most_pixels(kernel: Kernel, lanes: int) -> int:
    *_, width, columns = kernel.shape
    return max((count for count in range(1, lanes // columns + 1) if width % count == 0), default=1)


def _dense(kernel: Kernel, product: MatrixProduct, lanes: int) -> _Grouping | None:
    left, rank, (*outer, width, columns) = product.left, len(kernel.shape), kernel.shape
    run, step, pixels = left.shape[-1], left.strides[rank - 2], _most_pixels(kernel, lanes)
    if product.batch_axes or product.right.buffer.data is None:
        return None
    if left.strides[-1] != 1 or not 0 < step <= run or pixels == 1:
        return None
    wider = run + (pixels - 1) * step
    before, after = (math.prod(kernel.reduced[:-1]) * each + EPILOGUE_TERMS for each in (run, wider))
    shape, reduced = (*outer, width // pixels, pixels * columns), (*kernel.reduced[:-1], wider)
    taps = product.right.permute(range(rank - 1, len(left.shape))).array()
    weights = np.zeros((pixels, *taps.shape[:-1], wider), taps.dtype)
    for pixel in range(pixels):
        weights[pixel, ..., pixel * step : pixel * step + run] = taps
    windows = left.strided(shape + reduced, (*left.strides[: rank - 2], pixels * step, 0, *left.strides[rank:]))
    return _Grouping(pixels, windows, weights.reshape(-1, *reduced), after < MOST_WORK * pixels * before)


def _depthwise(kernel: Kernel, dot: Expr, lanes: int) -> _Grouping | None:
    (left, right), rank, (*outer, width, channels) = (arg.view for arg in dot.args), len(kernel.shape), kernel.shape
    assert left is not None and right is not None
    pixels = _most_pixels(kernel, lanes)
    windows = left.reshape((*outer, width // pixels, pixels * channels, *kernel.reduced))
    if pixels == 1 or windows is None or right.buffer.data is None or any(right.strides[: rank - 1]):
        return None
    taps = right.permute(range(rank - 1, len(right.shape))).array()
    return _Grouping(pixels, windows, np.concatenate([taps] * pixels), pays=True)
