"""Sums of products with zero points, as the plain dot that a backend asks for plus corrections."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tosa_core.graph import Shape, Tensor
from tosa_core.graph.dtypes import DType
from tosa_core.ir.expr import Expr, Kind, ZeroPoints, const, constant, load, type_bounds
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.matrix_product import sum_bounds
from tosa_core.ir.primitives import Bounds
from tosa_core.ir.target import IntegerProduct
from tosa_core.ir.views import View
from tosa_core.lowering.emitter import Emitter, NumpyType, spread
from tosa_core.lowering.encodings import decode, encode
from tosa_core.lowering.operators.arithmetic import checked_sum, reduction, sum_type, zero_point
from tosa_core.lowering.operators.windows import Form

# A dot that subtracts its own zero points must fit 32 bits. Every tile of it sums its operands again, which is more
# work than a pass of their own once there are many tiles.
MAX_FOLDED_DEPTH, MAX_FOLDED_COLUMNS = 32768, 1024


class Accumulation:
    """The sum of (left - its zero point) * (right - its zero point). Callers stage the operands in `forms`."""

    def __init__(
        self,
        emitter: Emitter,
        operands: Sequence[Tensor],
        zero_points: Sequence[Tensor],
        result: DType,
        depth_axes: Sequence[int],
        dense: bool = True,
    ) -> None:
        """`depth_axes` are the right operand's axes that are summed over. Block-scaled operands have no zero points."""
        self.emitter, self.result, self._is_dense, self.may_overflow = emitter, result, dense, False
        self.sources = emitter.view(operands[0]), emitter.parameter_view(operands[1])
        zeros = [zero_point(emitter, tensor) for tensor in zero_points]
        if result.is_float:
            self.kind = Kind.F64 if DType.FP64 in (result, operands[0].dtype) else Kind.F32
            wanted = emitter.target.narrow_floats(dense, operands[1].shape[max(depth_axes)])
            self._narrow = _narrow_format(operands, wanted) if self.kind is Kind.F32 else None
            self.forms = [_float_form(tensor.dtype, self.kind, self._narrow) for tensor in operands]
            return
        self.kind = Kind.INT
        centred = [load(view) - spread(zp, view.shape) for view, zp in zip(self.sources, zeros, strict=True)]
        self._centred_bounds = [(min(each.lo, 0), max(each.hi, 0)) for each in centred]  # padding adds the 0
        self.bounds = sum_bounds(self._centred_bounds[0], centred[1], self.sources[1].shape, depth_axes)
        self.may_overflow = self.bounds[0] < result.limits[0] or self.bounds[1] > result.limits[1]
        narrow = all(t.dtype.bits <= 8 and zp.op == "const" for t, zp in zip(operands, zeros, strict=True))
        plain = (
            self.sources[1].buffer.data is not None and operands[1].dtype.bits <= 8 and zeros[1].lo == zeros[1].hi == 0
        )
        reach = max(-self.bounds[0], self.bounds[1])
        product = IntegerProduct(dense, 8 if narrow else 16, reach, plain)
        types = (np.int16, np.int16) if self.may_overflow else emitter.target.operand_types(product)
        self.forms = [
            _integer_form(np.dtype(dtype), zp, is_rectified=each.lo >= 0)
            for dtype, zp, each in zip(types, zeros, centred, strict=True)
        ]

    def total(self, left: View, right: View, depth: int) -> Expr:
        """The sum over the last `depth` axes of the staged operands, which have one shape."""
        factors = load(left), load(right)
        if self.kind.is_float:
            floats = (_factor(view, type_bounds(view.buffer.dtype)) for view in (left, right))
            return Expr("dot", tuple(floats), self.kind, param=self._narrow and self._narrow.label)
        shape, count = left.shape[:-depth], math.prod(left.shape[-depth:])
        if self.may_overflow:
            return checked_sum(self.emitter, factors[0] * factors[1], count, self.result)
        left_zero, right_zero = (int(form.fill.param) for form in self.forms)
        left.buffer.rectified |= left_zero == self._centred_bounds[0][0] == 0
        staged = [
            (lo + zero, hi + zero) for (lo, hi), zero in zip(self._centred_bounds, (left_zero, right_zero), strict=True)
        ]
        folded = self._folded(ZeroPoints(left_zero, right_zero), factors, shape[-1], count)
        bounds = self.bounds
        if folded != (left_zero, right_zero):
            left_bounds = staged[0][0] - folded.left, staged[0][1] - folded.left
            weights = factors[1] - folded.right if folded.right else factors[1]
            bounds = sum_bounds(left_bounds, weights, right.shape, range(len(shape), len(right.shape)))
        operands = _factor(left, staged[0]), _factor(right, staged[1])
        total = Expr("dot", operands, Kind.INT, bounds, folded if any(folded) else None)
        if right_zero != folded.right:
            total -= (self._sums(left, depth) - count * folded.left) * right_zero
        if left_zero != folded.left:
            total -= (self._sums(right, depth) - count * right_zero) * left_zero
        return total.within(*self.bounds)

    def _folded(self, zeros: ZeroPoints, factors: Sequence[Expr], columns: int, depth: int) -> ZeroPoints:
        """The zero points that the dot subtracts itself: those that would need the sums of a computed operand."""
        wanted = ZeroPoints(0 if factors[1].is_constant else zeros.left, 0 if factors[0].is_constant else zeros.right)
        can = self.emitter.target.folds_zero_points and self._is_dense and depth <= MAX_FOLDED_DEPTH and any(wanted)
        is_taken = can and self.emitter.compilation.takes(FastPath.FOLDED_ZERO_POINTS, columns <= MAX_FOLDED_COLUMNS)
        return wanted if is_taken else ZeroPoints()

    def _sums(self, operand: View, depth: int) -> Expr:
        shape, reduced = operand.shape[:-depth], operand.shape[-depth:]
        outer = operand.compact().shape[:-depth]
        distinct = operand._replace(shape=outer + reduced)
        if load(operand).is_constant:
            return constant(np.asarray(distinct.array().sum(tuple(range(-depth, 0)), np.int64)), shape)
        total = reduction("add", load(distinct).to(Kind.INT), math.prod(reduced))
        return load(self.emitter.compute(total, outer, sum_type(total), reduced).broadcast(shape))


def _factor(view: View, bounds: Bounds) -> Expr:
    """A load even where every element is the same constant, with the range of the integers even in a float buffer."""
    return Expr("load", (), Kind.of(view.buffer.dtype), bounds, view=view)


def _narrow_format(operands: Sequence[Tensor], formats: Sequence[DType]) -> DType | None:
    """The first format that holds both operands exactly."""
    dtypes = {tensor.dtype for tensor in operands}
    eight_bit = {DType.FP8E4M3, DType.FP8E5M2}
    return next((each for each in formats if dtypes <= {each, *eight_bit}), None)


def _float_form(dtype: DType, kind: Kind, narrow: DType | None) -> Form:
    if narrow:

        def bits(stored: Expr, shape: Shape) -> Expr:
            return stored if dtype is narrow else encode(decode(stored, dtype, shape), narrow)

        return Form(np.dtype(np.uint16), bits, const(0), (dtype, narrow))
    return Form(kind.dtype, lambda stored, shape: decode(stored, dtype, shape).to(kind), const(0, kind), dtype)


def _integer_form(dtype: NumpyType, zp: Expr, is_rectified: bool) -> Form:
    """Eight bits can lose the zero point only if no value is below it. Otherwise `fill` is what stands for zero."""
    identity = zp.param if zp.op == "const" else zp
    if dtype.itemsize > 1:
        return Form(dtype, lambda stored, shape: stored - spread(zp, shape), const(0), identity)
    lift = 0 if dtype.kind != "u" else -zp.lo if is_rectified else 128
    return Form(dtype, lambda stored, shape: stored + lift, zp + lift, (identity, lift))
