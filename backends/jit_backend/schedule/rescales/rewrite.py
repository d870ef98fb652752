"""Gives each RESCALE of a kernel the cheapest form that is exact for it."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation, Expr, FastPath, Kernel, remade
from tosa_jit_backend.schedule.rescales.line import Line
from tosa_jit_backend.schedule.rescales.one_step import in_one_step
from tosa_jit_backend.schedule.rescales.two_steps import in_two_steps

# After a deeper sum one step saves little, and layers that could not all take it would no longer share their code.
DEEPEST_FOR_ONE_STEP = 512


def requantised(kernel: Kernel, compilation: Compilation) -> Kernel:
    """The target's `fma` must round only once."""
    is_shallow = math.prod(kernel.reduced) <= DEEPEST_FOR_ONE_STEP or all(n.op != "dot" for n in kernel.reductions())
    forms = (FastPath.ONE_STEP_RESCALE, in_one_step, is_shallow), (FastPath.FLOAT_RESCALE, in_two_steps, True)

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        node = remade(node, args, node.view)
        line = Line.of(node)
        for path, form, pays in forms:
            if line and compilation.wants(path, pays) and (level := form(line)) is not None:
                compilation.count(path)
                return (level + line.offset).max(node.lo).min(node.hi)
        return node

    return kernel.rewritten(change) if any(node.op == "scale" for node in kernel.nodes()) else kernel
