"""Gives each RESCALE of a kernel the cheapest form that is exact for it."""

from __future__ import annotations

from tosa_core.ir import Compilation, Expr, FastPath, Kernel, remade
from tosa_jit_backend.schedule.rescales.line import Line
from tosa_jit_backend.schedule.rescales.one_step import in_one_step
from tosa_jit_backend.schedule.rescales.two_steps import in_two_steps

FORMS = {FastPath.ONE_STEP_RESCALE: in_one_step, FastPath.FLOAT_RESCALE: in_two_steps}


def requantised(kernel: Kernel, compilation: Compilation) -> Kernel:
    """The target's `fma` must round only once."""

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr:
        node = remade(node, args, node.view)
        line = Line.of(node)
        for path, form in FORMS.items():
            if line and compilation.wants(path) and (level := form(line)) is not None:
                compilation.count(path)
                return (level + line.offset).max(node.lo).min(node.hi)
        return node

    return kernel.rewritten(change) if any(node.op == "scale" for node in kernel.nodes()) else kernel
