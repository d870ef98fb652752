"""Fits a kernel's dot to the product template: its operands as rows of contiguous runs, and how they are multiplied."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Buffer, Compilation, FastPath, Kernel, Kind, MatrixProduct, View
from tosa_core.plugin import Shape
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.multipliers import MMA, MMA_OF_BYTES, PLAIN, WGMMA, Multiplier

PIECE_BYTES = 16
# The sums of byte products that an int16 product is split into must fit 32 bits.
MAX_INT16_DEPTH = 32768
# An fp32 product with fewer rows or columns would be mostly padding.
MIN_FP32_SIDE = 8


class Operand(NamedTuple):
    """One side of a product, as `cuda/templates/loaders.cuh` reads it: the depth of each row is in contiguous runs.

    The view's axes are the batch's, then the rows', then those of the runs.
    """

    view: View
    row_axes: int
    run_axes: int
    run: int  # the bytes of a run in memory
    pitch: int  # the bytes that a run takes in a tile, with its padding
    piece: int  # the bytes that a thread copies at once
    aligned: bool  # whether every piece starts at a multiple of its size
    is_transposed: bool = False  # whether its columns are contiguous instead, so that each run is one byte
    is_held: bool = False  # whether a chain has it in shared memory already


class Product(NamedTuple):
    """A matrix product in the terms of the template."""

    matrices: MatrixProduct
    elements: str  # int8, int16, fp16, bf16 or fp32
    batches: Shape
    rows: Shape
    columns: int
    left: Operand
    right: Operand
    multiplier: Multiplier = PLAIN

    @property
    def depth_bytes(self) -> int:
        sides = self.left.view.shape
        return math.prod(sides[len(sides) - self.left.run_axes :]) * self.left.pitch


def as_matrices(kernel: Kernel, samples: int, compilation: Compilation) -> MatrixProduct | None:
    """The kernel's product, if the template should run it. Floats must get the same answer for any `samples`."""
    product = MatrixProduct.of(kernel)
    if product is None or product.dot.kind is Kind.F64 or not compilation.wants(FastPath.MATRIX_TEMPLATE):
        return None
    if kernel.shape[-1] == 1 and product.dot.kind.is_float:
        return None
    if product.batch_axes and product.right.buffer.data is not None and abs(product.left.strides[-1]) > 1:
        return None  # a depthwise convolution with a channel multiplier
    elements, outputs = _elements(product), math.prod(kernel.shape[:-1]) // samples
    if (
        elements == "fp32"
        and min(outputs, kernel.shape[-1]) < MIN_FP32_SIDE
        and not compilation.forces(FastPath.MATRIX_TEMPLATE)
    ):
        return None
    return None if elements == "int16" and math.prod(kernel.reduced) > MAX_INT16_DEPTH else product


def fit_product(kernel: Kernel, matrices: MatrixProduct, card: Card, compilation: Compilation) -> Product:
    rank, item = len(kernel.shape), matrices.left.buffer.dtype.itemsize
    is_constant = matrices.right.buffer.data is not None
    depth = list(range(rank, rank + len(kernel.reduced)))
    left = matrices.left.permute([*matrices.batch_axes, *matrices.row_axes, *depth])
    right = matrices.right.permute([*matrices.batch_axes, rank - 1, *depth])
    is_transposed = can_transpose_tiles(kernel, matrices) and compilation.wants(FastPath.TRANSPOSED_TILES)
    read = [left] if is_constant or is_transposed else [left, right]
    if any(view.strides[-1] != 1 for view in read):
        left, right = (view.permute([*range(len(view.shape)), None]) for view in (left, right))
        read = [left] if is_constant else [left, right]
    run, run_axes = left.shape[-1] * item, len(left.shape) - rank
    aligned = all(alignment(view) >= 4 for view in read)
    pitch = run if aligned else -(-run // PIECE_BYTES) * PIECE_BYTES

    def operand(view: View, row_axes: int) -> Operand:
        piece = alignment(view)
        runs = view.permute(range(len(view.shape) - 1))
        return Operand(runs, row_axes, run_axes, run, pitch, piece if piece >= 4 else PIECE_BYTES, piece >= 4)

    batches, rows = (tuple(kernel.shape[axis] for axis in axes) for axes in (matrices.batch_axes, matrices.row_axes))
    if is_transposed:
        columns = Operand(right, 1, 1, 1, 1, PIECE_BYTES, aligned=True, is_transposed=True)
    else:
        columns = _packed(right, len(batches) + 1, pitch // item) if is_constant else operand(right, 1)
    product = Product(matrices, _elements(matrices), batches, rows, kernel.shape[-1], operand(left, len(rows)), columns)
    return product._replace(multiplier=_multiplier(product, card, compilation))


def can_transpose_tiles(kernel: Kernel, matrices: MatrixProduct) -> bool:
    """Whether the template can read a computed right operand along its columns, and transpose each tile itself."""
    left, right = matrices.left, matrices.right
    if right.buffer.data is not None or right.buffer.dtype != np.int8 or len(kernel.reduced) > 1:
        return False
    by_columns = right.permute([*matrices.batch_axes, len(kernel.shape), len(kernel.shape) - 1])
    return left.strides[-1] == by_columns.strides[-1] == 1 and alignment(by_columns) == PIECE_BYTES


def _multiplier(product: Product, card: Card, compilation: Compilation) -> Multiplier:
    if product.elements == "fp32" or not card.has_mma:
        return PLAIN
    if product.elements == "int16":
        return MMA_OF_BYTES
    suits = card.has_wgmma and min(product.left.piece, product.right.piece) == PIECE_BYTES
    return WGMMA if suits and compilation.wants(FastPath.WGMMA, product.depth_bytes >= WGMMA.steps[0]) else MMA


def _elements(product: MatrixProduct) -> str:
    dtype = product.left.buffer.dtype
    return product.dot.param if isinstance(product.dot.param, str) else "fp32" if dtype.kind == "f" else dtype.name


def alignment(view: View) -> int:
    """The most bytes, up to a piece's, that divide every run and its address."""
    elements = math.gcd(view.shape[-1], view.offset, *view.strides[:-1])
    return math.gcd(PIECE_BYTES, elements * view.buffer.dtype.itemsize)


def _packed(weights: View, row_axes: int, pitch: int) -> Operand:
    """Packs constant weights with their padding written in, so that each column is one aligned run."""
    rows, runs, item = weights.shape[:row_axes], weights.shape[row_axes:-1], weights.buffer.dtype.itemsize
    depth = math.prod(runs) * pitch
    spaced = np.zeros((*rows, *runs, pitch), weights.buffer.dtype)
    spaced[..., : weights.shape[-1]] = weights.array()
    packed = np.zeros((*rows, depth + -depth % (PIECE_BYTES // item)), spaced.dtype)
    packed[..., :depth] = spaced.reshape(*rows, depth)
    view = View.whole(Buffer(packed.dtype, packed.size, data=packed.reshape(-1)), packed.shape)
    size = packed.shape[-1] * item
    return Operand(view.permute(range(row_axes)), 1, 0, size, size, PIECE_BYTES, aligned=True)
