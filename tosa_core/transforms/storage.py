"""Stores an integer tensor in the narrowest type that its range allows. Exporters widen to int32 between operators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import Expr, remade, type_bounds
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel
from tosa_core.ir.primitives import Bounds
from tosa_core.ir.program import Program
from tosa_core.ir.target import Target
from tosa_core.ir.views import Buffer

_TYPES = tuple(map(np.dtype, (np.int8, np.uint8, np.int16, np.int32)))


def narrow_buffers(program: Program, target: Target, compilation: Compilation) -> None:
    if not compilation.wants(FastPath.NARROW_BUFFERS):
        return
    kept, ranges = program.exposed(), dict[Buffer, Bounds]()
    for kernel in program.kernels():
        # A backend has asked for the types of a dot's operands.
        kept.update(arg.view.buffer for dot in kernel.reductions() if dot.op == "dot" for arg in dot.args if arg.view)
        for store in kernel.stores:
            lo, hi = ranges.get(store.view.buffer, (store.value.lo, store.value.hi))
            ranges[store.view.buffer] = min(lo, store.value.lo), max(hi, store.value.hi)
    narrower: dict[Buffer, Buffer] = {}
    biases: dict[Buffer, int] = {}
    for buffer, (lo, hi) in ranges.items():
        if buffer.dtype.kind == "i" and not (buffer in kept or buffer.mutable or buffer.border):
            dtype = next((each for each in _TYPES if type_bounds(each)[0] <= lo and hi <= type_bounds(each)[1]), None)
            # Where tables work on vectors of bytes, an offset costs less than a second byte.
            if target.byte_table_cost and dtype and dtype.itemsize > 1 and hi - lo < 256:
                narrower[buffer] = Buffer(_TYPES[1], buffer.size, (0, hi - lo))
                biases[narrower[buffer]] = lo
            elif dtype is not None and dtype.itemsize < buffer.dtype.itemsize:
                narrower[buffer] = Buffer(dtype, buffer.size, (lo, hi))
    compilation.count(FastPath.NARROW_BUFFERS, len(narrower))
    program.replace_kernels(lambda kernel: [_with_biases(kernel.with_buffers(narrower), biases)])


def _with_biases(kernel: Kernel, biases: Mapping[Buffer, int]) -> Kernel:
    """The kernel for buffers that hold each value less their bias."""
    if biases.keys().isdisjoint(kernel.buffers()):
        return kernel
    targets = {store.target for store in kernel.stores}

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if node.view is None or node.view.buffer not in biases or node in targets:
            return remade(node, args, node.view)
        bias = biases[node.view.buffer]
        stored = Expr(node.op, args, node.kind, node.view.buffer.bounds or (0, 255), node.param, node.view)
        return stored.within(node.lo - bias, node.hi - bias) + bias

    kernel = kernel.rewritten(change)
    stores = [
        s._replace(value=s.value - biases[s.view.buffer]) if s.view.buffer in biases else s for s in kernel.stores
    ]
    return replace(kernel, stores=stores)
