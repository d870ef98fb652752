"""What the lowering needs to know of the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from tosa_core.ir import Compilation, FastPath, IntegerProduct, Target
from tosa_core.plugin import DType, Operator
from tosa_jit_backend.target import BF16, F64, I8, I16, Machine

# A hardware gather costs about as much as this many vector instructions.
GATHER_COST = 24
# A table of bytes takes two permutations and a blend for a whole vector of them, or else a shuffle for each 16 entries.
PERMUTED_TABLE_COST, SHUFFLED_TABLE_COST = 2, 14
# A 16-bit dot whose sum could pass 32 bits is cut into parts that cannot, if about this many will do.
MOST_CUTS = 16
# Copying a smaller input or output takes less time than pointing the kernels at it.
BORROWED_BYTES = 1 << 18
# In channels, and for bytes with a dot instruction. A wider 3x3 group gains more from Winograd's method.
WIDEST_GROUP, WIDEST_BYTE_GROUP = 8, 32


def target_of(machine: Machine, compilation: Compilation) -> Target:
    lanes = machine.vector_bytes // 4

    def operand_types(product: IntegerProduct) -> tuple[npt.DTypeLike, npt.DTypeLike]:
        if not product.dense:
            byte = machine.dots()[0].left if machine.dots()[0].group == 4 else I8
            return (byte if product.bits == 8 else I16), I16
        room = MOST_CUTS if product.bits == 16 and compilation.wants(FastPath.CUT_SUMS) else 1
        if not product.plain_weights:
            room = room << 8 if product.bits == 16 and compilation.wants(FastPath.SPLIT_BYTES) else 1
        if product.reach >= room << 31:
            return F64, F64
        left, right = machine.dots()[0][:2] if product.bits == 8 else (I16, I16)
        return left, I8 if product.plain_weights else right

    def narrow_floats(dense: bool, run: int) -> Sequence[DType]:
        """An odd run would take in the element after it, and a weight of zero would not hide an infinity there."""
        can = dense and run % 2 == 0 and machine.dot_for(BF16, BF16) and compilation.wants(FastPath.MATRIX_TEMPLATE)
        return (DType.BF16,) if can and compilation.wants(FastPath.BF16_PRODUCT) else ()

    def joins_groups(convolution: Operator) -> bool:
        source, (channels, *taps, _) = convolution.inputs[0], convolution.inputs[1].shape
        if source.dtype.is_integer and 2 * channels <= lanes and taps[1] > 3:
            return False  # neighbouring pixels share most of their taps, and so fill a vector with fewer zeros
        has_byte_dot = source.dtype is DType.INT8 and machine.dots()[0].group == 4
        is_narrow = channels <= (WIDEST_BYTE_GROUP if has_byte_dot else WIDEST_GROUP)
        return is_narrow or taps != [3, 3] or max(convolution.attributes["stride"]) > 1

    byte_table_cost = PERMUTED_TABLE_COST if machine.permutes_bytes else SHUFFLED_TABLE_COST
    return Target(
        operand_types,
        GATHER_COST,
        byte_table_cost,
        narrow_floats,
        copied_input_bytes=BORROWED_BYTES,
        joins_groups=joins_groups,
        lanes=lanes,
    )
