"""What a backend tells the lowering about itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy.typing as npt

from tosa_core.graph import Operator
from tosa_core.graph.dtypes import DType


class IntegerProduct(NamedTuple):
    """An integer convolution or matrix product that is about to be lowered."""

    dense: bool  # False for a depthwise convolution
    bits: int  # 8 if both operands are of 8 bits with constant zero points, else 16
    reach: int  # no partial sum is further from zero
    plain_weights: bool  # the right operand is constant int8 with no zero point, and so may stay int8 whatever `bits`


class Target(NamedTuple):
    # The types in which a dot wants its left and right operands stored. The kernels that make an operand write that
    # form directly, and the lowering corrects for zero points. An 8-bit type needs `bits == 8`; a float type must
    # hold the operand exactly.
    operand_types: Callable[[IntegerProduct], tuple[npt.DTypeLike, npt.DTypeLike]]
    # A function of one 8-bit value becomes a table if it costs more than this (see Primitive.cost).
    table_cost: int
    # The same for a result of 8 bits, if the target reads such a table from registers.
    byte_table_cost: int | None = None
    # The 16-bit formats in whose bits a dot takes floats that fit them, given whether it is dense and its last reduced
    # side. Its `param` then names the format.
    narrow_floats: Callable[[bool, int], Sequence[DType]] = lambda dense, run: ()
    # Whether a dense int8 dot can subtract zero points itself, which saves the kernels that would sum its operands.
    folds_zero_points: bool = False
    # A smaller input is the backend's own copy, made anew for each call, so kernels may overwrite it.
    copied_input_bytes: int = 0
    # Whether the groups of a convolution do better as one product, given the CONV2D of one of them.
    joins_groups: Callable[[Operator], bool] = lambda convolution: True
    # The columns that a product computes at once. Narrower integer groups are joined to fill them.
    lanes: int = 16
