"""Sums an int8 depthwise window with `dp4a`, up to four taps of one of its columns at a time.

The taps' bytes are first interleaved, which neighbouring windows share.
"""

from __future__ import annotations

import math

import numpy as np

from tosa_core.ir import Expr, Kernel, View
from tosa_cupy_backend.cuda.code import Code
from tosa_cupy_backend.cuda.lanes import Lanes

WORD_TAPS, LEAST_TAPS, MAX_TAPS = 4, 3, 49


def depthwise_dot(kernel: Kernel, lanes: int) -> Expr | None:
    """The kernel's dot, if it is of int8 by constants that differ only between channels and taps."""
    dot = next((node for node in kernel.reductions() if node.op == "dot"), None)
    if dot is None or dot.param or dot.work_bits > 32 or lanes % 4 or any(check.inside for check in kernel.checks):
        return None
    if len(kernel.reduced) > 2 or kernel.reduced[0] < LEAST_TAPS or math.prod(kernel.reduced) > MAX_TAPS:
        return None
    channels, (image, weights) = len(kernel.shape) - 1, (arg.view for arg in dot.args)
    assert image is not None and weights is not None
    is_bytes = image.buffer.dtype == weights.buffer.dtype == np.int8 and image.strides[channels] == 1
    return dot if is_bytes and dot.args[1].is_constant and not any(weights.strides[:channels]) else None


def add_window(code: Code, dot: Expr, at: list[str], lanes: int, total: str) -> None:
    image, weights = dot.args
    assert weights.view is not None
    words, height = _packed(weights.view, len(at) - 1), weights.view.shape[len(at)]
    with code.block(""), code.loop("across", words.shape[-1]) as across:
        for word, top in enumerate(range(0, height, WORD_TAPS)):
            rows = range(top, min(top + WORD_TAPS, height))
            taps = [Lanes(code, [*at, str(row), across], len(at) - 1, lanes).vector(image) for row in rows]
            taps += taps[-1:] * (LEAST_TAPS - len(taps))
            left = code.define("auto", f"interleaved({', '.join(taps)})", "taps")
            right = Lanes(code, [at[-1], str(word), across], 0, lanes).vector(Expr("load", (), dot.kind, view=words))
            with code.loop("lane", lanes):
                code.line(f"{total} = dot_of_bytes({left}.at[lane], {right}.at[lane], {total});")


def _packed(weights: View, channel_axis: int) -> View:
    """Words of four taps, by channel, word and column. Zeros follow a column's last tap."""
    taps = weights.array()[(0,) * channel_axis]
    taps = taps.reshape(*taps.shape[:2], -1)
    channels, height, width = taps.shape
    padded = np.pad(taps, ((0, 0), (0, -height % WORD_TAPS), (0, 0))).reshape(channels, -1, WORD_TAPS, width)
    words = np.ascontiguousarray(padded.transpose(1, 3, 0, 2)).view("<i4")[..., 0]
    return View.of_array(words).permute([2, 0, 1])
