"""Lets a copy move a short run of neighbours as one wider element, which makes it a plain transposition."""

from __future__ import annotations

import numpy as np

from tosa_core.ir import POSITIONS, Buffer, Compilation, FastPath, Kernel, Store, View, load


def in_words(kernel: Kernel, compilation: Compilation) -> tuple[Kernel, dict[Buffer, Buffer]]:
    """The kernel on new buffers, and the one whose memory each of those is."""
    if kernel.reduced or kernel.checks or len(kernel.stores) != 1 or len(kernel.shape) < 3:
        return kernel, {}
    ((target, value),), run = kernel.stores, kernel.shape[-1]
    if target.op != "load" or value.op != "load" or not (target.view and value.view):
        return kernel, {}
    views, dtype = (target.view, value.view), target.view.buffer.dtype
    are_runs = all(
        view.strides[-1] == 1 and not any(n % run for n in (view.offset, *view.strides[:-1])) for view in views
    )
    is_plain = value.view.buffer.dtype == dtype and value.view.buffer is not POSITIONS
    if not (are_runs and is_plain and run * dtype.itemsize in (2, 4) and compilation.takes(FastPath.WORD_COPY)):
        return kernel, {}
    word = np.dtype(f"i{run * dtype.itemsize}")
    words = [
        View(
            Buffer(word, view.buffer.size // run),
            kernel.shape[:-1],
            tuple(n // run for n in view.strides[:-1]),
            view.offset // run,
        )
        for view in views
    ]
    copy = Kernel(kernel.shape[:-1], [Store(*map(load, words))], [], kernel.operators)
    return copy, {new.buffer: old.buffer for new, old in zip(words, views, strict=True)}
