"""Lowers a graph, and then rewrites its program."""

from __future__ import annotations

from tosa_core.graph import Graph
from tosa_core.ir.compilation import Compilation
from tosa_core.ir.program import Program
from tosa_core.ir.target import Target
from tosa_core.lowering.emitter import Emitter
from tosa_core.lowering.graphs import lower_program
from tosa_core.transforms.cleanup import drop_dead_stores, merge_repeats
from tosa_core.transforms.fits import fit_lines
from tosa_core.transforms.fusion import fuse
from tosa_core.transforms.in_place import update_in_place
from tosa_core.transforms.placement import place_results
from tosa_core.transforms.storage import narrow_buffers
from tosa_core.transforms.tables import tabulate
from tosa_core.transforms.time_steps import join_time_steps


def lower(graph: Graph, compilation: Compilation, target: Target) -> Program:
    """Unless the option `optimize` is off, with constants folded, kernels fused and needless checks dropped."""
    program = lower_program(Emitter(compilation, target), graph)
    compilation.finished("lowered", program)
    if compilation.options.optimize:
        join_time_steps(program, compilation)
        drop_dead_stores(program)
        fuse(program, compilation)
        compilation.finished("fused", program)
        place_results(program, compilation)
        compilation.finished("placed", program)
        program.replace_kernels(
            lambda kernel: [tabulate(fit_lines(merge_repeats(kernel), compilation), target, compilation)]
        )
        compilation.finished("simplified", program)
        update_in_place(program, target, compilation)
        narrow_buffers(program, target, compilation)
        compilation.finished("stored", program)
    return program
