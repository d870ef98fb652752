"""The pieces of TOSA arithmetic that several operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_core.graph import Operator, Shape, Tensor
from tosa_core.graph.dtypes import DType
from tosa_core.ir.expr import Expr, Kind, apply, const
from tosa_core.ir.primitives import INT64_BOUNDS
from tosa_core.lowering.emitter import Emitter, NumpyType

Lowering = Callable[[Emitter, Operator], None]


def fitted(emitter: Emitter, value: Expr, dtype: DType, what: str, inside: bool = False, /, **values: Expr) -> Expr:
    """Requires an integer to fit a type of under 64 bits."""
    emitter.require(value.between(*dtype.limits), f"{what} overflows {dtype}", inside, **values)
    return value.within(*dtype.limits)


def _may_wrap(lo: int, hi: int) -> bool:
    """From the operands' ranges, since a result that was folded has wrapped already."""
    return lo < INT64_BOUNDS[0] or hi > INT64_BOUNDS[1]


def checked_add(emitter: Emitter, a: Expr, b: Expr, dtype: DType, inside: bool = False) -> Expr:
    total = a + b
    if dtype is DType.INT64 and _may_wrap(a.lo + b.lo, a.hi + b.hi):
        emitter.require((a ^ total) & (b ^ total) >= 0, "the sum overflows int64", inside, a=a, b=b)
    elif not total.kind.is_float and dtype is not DType.INT64:
        return fitted(emitter, total, dtype, "the sum", inside, a=a, b=b)
    return total


def checked_sub(emitter: Emitter, a: Expr, b: Expr, dtype: DType) -> Expr:
    difference = a - b
    if dtype is DType.INT64 and _may_wrap(a.lo - b.hi, a.hi - b.lo):
        emitter.require((a ^ b) & (a ^ difference) >= 0, "the difference overflows int64", a=a, b=b)
    elif not difference.kind.is_float and dtype is not DType.INT64:
        return fitted(emitter, difference, dtype, "the difference", a=a, b=b)
    return difference


def reduction(combine: str, value: Expr, count: int) -> Expr:
    """The value combined over `count` elements. An integer sum's range holds every partial sum too."""
    bounds = (value.lo, value.hi)
    if combine == "add":
        bounds = max(min(value.lo, 0) * count, INT64_BOUNDS[0]), min(max(value.hi, 0) * count, INT64_BOUNDS[1])
    return Expr("reduce", (value,), value.kind, bounds, combine)


def checked_sum(emitter: Emitter, value: Expr, count: int, dtype: DType) -> Expr:
    """A sum in the order of the reduced axes, each step of which must fit the type."""
    total = reduction("add", value, count)
    if total.kind.is_float:
        return total
    lo, hi = dtype.limits
    if total.lo <= lo or total.hi >= hi:
        checked_add(
            emitter, Expr("running_sum", (value,), Kind.INT, (total.lo, total.hi), hi), value, dtype, inside=True
        )
    return total.within(lo, hi)


def extremum(name: str, kind: Kind, attributes: dict[str, Any]) -> str:
    """The primitive for "min" or "max" under an operator's NaN mode."""
    return f"{name}_number" if kind.is_float and attributes.get("nan_mode") == "IGNORE" else name


def zero_point(emitter: Emitter, tensor: Tensor, shape: Shape = ()) -> Expr:
    """A zero point, which only int8 may have."""
    if tensor.dtype is DType.INT8:
        return emitter.parameter(tensor, shape)
    if tensor.data is None:
        emitter.error_unless(emitter.parameter(tensor).equals(0), f"{tensor.name!r} must be 0 for {tensor.dtype}")
    return const(0)


def scaled(value: Expr, multiplier: Expr, addend: Expr, shift: Expr) -> Expr:
    """(value * multiplier + addend) >> shift."""
    result = apply("scale", value, multiplier, addend, shift)
    if multiplier.is_constant and addend.is_constant and shift.is_constant and multiplier.lo >= 0:
        # Each channel's own constants give a tighter range than the extremes over all channels do.
        least, most = (apply("scale", const(end), multiplier, addend, shift) for end in (value.lo, value.hi))
        return result.within(least.lo, most.hi)
    return result


def sum_type(total: Expr) -> NumpyType:
    """In which a sum is kept whole between two kernels."""
    return total.kind.dtype if total.kind.is_float else np.dtype(f"int{max(total.bits, 32)}")
