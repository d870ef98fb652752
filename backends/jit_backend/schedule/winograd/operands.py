"""Recognises a convolution that the method fits, and transforms its weights."""

from __future__ import annotations

import numpy as np

from tosa_core.ir import POSITIONS, Kernel, Kind, MatrixProduct
from tosa_core.plugin import Array
from tosa_jit_backend.schedule.winograd.transforms import Method
from tosa_jit_backend.target import BF16, F32, I16, NumpyType


def operands(kernel: Kernel) -> MatrixProduct | None:
    """With the taps as [3, 3, channels], if it is a convolution by constants whose windows slide tap by tap."""
    product, rank = MatrixProduct.of(kernel), len(kernel.shape)
    if product is None or product.batch_axes or rank < 3 or product.right.buffer.data is None:
        return None
    if product.left.buffer.dtype == BF16:
        return None
    if len(kernel.reduced) == 2 and kernel.reduced[1] % 3 == 0:
        left, right = (view.split(rank + 1, 3, kernel.reduced[1] // 3) for view in (product.left, product.right))
        product = product._replace(left=left, right=right)
    left, right = product.left, product.right
    if (
        left.shape[rank:-1] != (3, 3)
        or left.strides[rank - 3 : rank - 1] != left.strides[rank:-1]
        or left.strides[-1] != 1
    ):
        return None
    if 0 in right.strides[rank - 1 :] or any(node.view and node.view.buffer is POSITIONS for node in kernel.nodes()):
        return None
    strict = any(operator.attributes.get("local_bound") for operator in kernel.operators)
    return None if left.buffer.dtype.kind == "f" and (strict or product.dot.kind is not Kind.F32) else product


def factor_type(product: MatrixProduct) -> NumpyType:
    return F32 if product.dot.kind.is_float else I16


def taps_of(product: MatrixProduct) -> Array:
    """The weights as [columns, 3, 3, channels]."""
    return product.right.compact().array().reshape(product.right.shape[-4:])


def transformed_weights(product: MatrixProduct, down: Method, across: Method) -> Array:
    """As [points, columns, channels]."""
    dtype = factor_type(product)
    both: Array = np.kron(down.weights, across.weights).astype(np.float32 if dtype == I16 else np.float64)
    if dtype == F32:
        both /= down.divisor * across.divisor
    taps = taps_of(product)
    result = np.empty((len(both), len(taps), taps.shape[-1]), dtype)
    for first in range(0, len(taps), 32):  # all at once, the wide values would take three times the memory
        some = taps[first : first + 32].astype(both.dtype, order="C")
        # A product for each column is too small for BLAS to wake its threads, which would take LLVM's core.
        result[:, first : first + 32] = (both @ some.reshape(len(some), 9, -1)).swapaxes(0, 1)
    return result
