"""Lowers a graph to the kernels and regions that a card runs."""

from __future__ import annotations

import numpy as np

from tosa_codegen.lowering import lower_for_codegen
from tosa_core.ir import Compilation, FastPath, IntegerProduct, Program, Target, stages_of
from tosa_core.plugin import DType, Graph
from tosa_core.transforms.rows import make_row_regions
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.schedule.clamps import with_short_clamps
from tosa_cupy_backend.schedule.joined_products import join_products
from tosa_cupy_backend.schedule.layouts import make_depths_contiguous
from tosa_cupy_backend.schedule.matrix_operands import as_matrices
from tosa_cupy_backend.schedule.reductions import MAX_HELD_WIDTH, split_long_reduction, suits_row_template
from tosa_cupy_backend.schedule.relocation import fold_copies

# A lookup is a scattered load, which costs about as much as this many instructions.
TABLE_COST = 16


def _operand_types(product: IntegerProduct) -> tuple[type, type]:
    return (np.int8, np.int8) if product.bits == 8 else (np.int16, np.int16)


def lower_for_card(graph: Graph, compilation: Compilation, card: Card) -> Program:
    formats = (DType.FP16, DType.BF16) if card.has_mma else ()
    target = Target(_operand_types, TABLE_COST, narrow_floats=lambda dense, run: formats, folds_zero_points=True)
    program = lower_for_codegen(graph, compilation, target)
    # These can change the order of a float sum, so they come before any batching.
    program.replace_kernels(lambda kernel: split_long_reduction(with_short_clamps(kernel), compilation))
    if compilation.options.optimize:
        fold_copies(program, compilation)
        join_products(program, compilation)
    make_depths_contiguous(program, compilation)
    compilation.finished("laid_out", program)
    return program


def group_into_rows(program: Program, samples: int, compilation: Compilation) -> None:
    """Makes the regions. Each is a launch in which a group of threads has each row, held in registers."""
    others = (kernel for kernel in program.kernels() if not as_matrices(kernel, samples, compilation))
    by_rows = {kernel for kernel in others if suits_row_template(kernel, samples, compilation)}
    joins = compilation.options.optimize and compilation.wants(FastPath.JOINED_ROWS)
    make_row_regions(program, by_rows, MAX_HELD_WIDTH if joins else 0)
    compilation.count(FastPath.JOINED_ROWS, sum(len(stages_of(each)) > 1 for each in program.computations()))
