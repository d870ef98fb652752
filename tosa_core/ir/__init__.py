"""The kernel language: expressions, views, kernels, regions and programs. Compiling backends may import it."""

from tosa_core.ir.arena import ArenaPlan, HostArena, first_fit, place_locals, plan_arena
from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import (
    Expr,
    Kind,
    Rows,
    ZeroPoints,
    apply,
    const,
    constant,
    evaluator,
    in_order,
    load,
    remade,
    select,
    wrap,
)
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.floats import polynomial, with_sign
from tosa_core.ir.kernel import Check, Kernel, Store, is_reduction
from tosa_core.ir.matrix_product import MatrixProduct
from tosa_core.ir.primitives import PRIMITIVES
from tosa_core.ir.program import Branch, Computation, Loop, Program, Step, all_steps, stages_of
from tosa_core.ir.region import Region, TileStage
from tosa_core.ir.target import IntegerProduct, Target
from tosa_core.ir.views import POSITIONS, Border, Buffer, View
from tosa_core.ir.work import work_of

__all__ = [
    "POSITIONS",
    "PRIMITIVES",
    "ArenaPlan",
    "Border",
    "Branch",
    "Buffer",
    "Check",
    "Compilation",
    "Computation",
    "Expr",
    "FastPath",
    "HostArena",
    "IntegerProduct",
    "Kernel",
    "Kind",
    "Loop",
    "MatrixProduct",
    "Program",
    "Region",
    "Rows",
    "Step",
    "Store",
    "Target",
    "TileStage",
    "View",
    "ZeroPoints",
    "all_steps",
    "apply",
    "const",
    "constant",
    "evaluator",
    "first_fit",
    "in_order",
    "is_reduction",
    "load",
    "place_locals",
    "plan_arena",
    "polynomial",
    "remade",
    "select",
    "stages_of",
    "with_sign",
    "work_of",
    "wrap",
]
