"""One step of a dot product, in its own instruction or spelt out."""

from __future__ import annotations

import itertools

from tosa_jit_backend.llvm.builder import FLOATS, Function, Value
from tosa_jit_backend.target import BF16, DotInstruction, NumpyType


def dot_step(fn: Function, dot: DotInstruction, total: Value, left: Value, right: Value) -> Value:
    """The operands have `dot.group` elements for each sum of the total."""
    if dot.accumulator in FLOATS and dot.group == dot.parts:
        return fn.overloaded("fmuladd", left, right, total)
    if dot.intrinsic is None:
        return _spelt_out(fn, dot, total, left, right)
    if dot.left == BF16:
        left, right = fn.cast("bitcast", left, "bfloat"), fn.cast("bitcast", right, "bfloat")
    if not dot.accumulates:
        return fn.binary("add", total, fn.call(dot.intrinsic, total, left, right))
    if dot.takes_words:
        left, right = fn.cast("bitcast", left, "i32"), fn.cast("bitcast", right, "i32")
    return fn.call(dot.intrinsic, total, total, left, right)


def wide_factor(fn: Function, value: Value, dtype: NumpyType) -> Value:
    """A dot's operand in 32 bits."""
    wide = fn.cast("zext" if dtype.kind == "u" else "sext", value, "i32")
    return fn.cast("bitcast", fn.binary("shl", wide, 16), "float") if dtype == BF16 else wide


def _spelt_out(fn: Function, dot: DotInstruction, total: Value, left: Value, right: Value) -> Value:
    columns, prefix = total.lanes // dot.rows, "f" if total.element in FLOATS else ""
    left, right = wide_factor(fn, left, dot.left), wide_factor(fn, right, dot.right)
    if dot.rows > 1:
        places = list(itertools.product(range(dot.rows), range(columns), range(dot.group)))
        left = fn.shuffle(left, [row * dot.group + term for row, _, term in places])
        right = fn.shuffle(right, [column * dot.group + term for _, column, term in places])
    products = fn.binary(f"{prefix}mul", left, right)
    for first in range(dot.group):
        total = fn.binary(f"{prefix}add", total, fn.shuffle(products, range(first, products.lanes, dot.group)))
    return total
