"""Chooses the transforms for a convolution, and the bands that it runs in."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from tosa_core.ir import Compilation, FastPath, Kernel, MatrixProduct
from tosa_core.plugin import Shape
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.products.product import L2_BYTES
from tosa_jit_backend.schedule.products.sparsity import Sparsity
from tosa_jit_backend.schedule.winograd.operands import factor_type, operands, taps_of, transformed_weights
from tosa_jit_backend.schedule.winograd.transforms import METHODS, Method
from tosa_jit_backend.target import Machine

# The estimate must promise this much gain. It leaves out the floats' guard, and overrates the integers' transforms.
FLOAT_MARGIN, INTEGER_MARGIN = 0.8, 0.96
# From this depth, a ReLU usually leaves so few values that listing them takes this share of the time.
SPARSE_CHANNELS, SPARSE_SHARE = 512, 0.4
ROWS_FOR_A_PRODUCT = 12
CHANNELS_A_TILE = 16  # a band with fewer tiles than this asks for reads its weights too often
IDLE_WEIGHT = 3  # of threads left idle, against the logarithm of a band's length
MOST_BAND_BYTES = 1 << 20  # of temporaries, which each thread has to itself
VARIANCE_A_TERM = 0.4  # a quarter of what the specification allows


class Winograd(NamedTuple):
    down: Method
    across: Method
    shape: Shape  # of the result, rounded up to whole tiles
    band: Shape  # sides of a part of the result whose temporaries fit the cache

    @staticmethod
    def of(kernel: Kernel, machine: Machine, compilation: Compilation) -> Winograd | None:
        """None unless it applies, and is forced or likely to be faster."""
        product = operands(kernel)
        if product is None:
            return None
        *batch, height, width, columns = kernel.shape
        options = []
        for down, across in itertools.product(METHODS, repeat=2):
            shape = (*batch, height + -height % down.outputs, width + -width % across.outputs, columns)
            options.append(Winograd(down, across, shape, _band(shape, product, down, across)))
        direct = machine.dot_for(product.left.buffer.dtype, product.right.buffer.dtype)
        if direct is None:
            return None
        cycles = [(option._cycles(kernel, product, machine), at) for at, option in enumerate(options)]
        path = FastPath.FLOAT_WINOGRAD if product.dot.kind.is_float else FastPath.WINOGRAD
        is_sparse = product.left.shape[-1] >= SPARSE_CHANNELS and Sparsity.of(product, direct, machine, compilation)
        margin = FLOAT_MARGIN if product.dot.kind.is_float else INTEGER_MARGIN
        limit = (SPARSE_SHARE if is_sparse else margin) * kernel.work / machine.rate(direct)
        faster = (options[at] for cost, at in sorted(cycles) if compilation.wants(path, cost < limit))
        is_sound = Winograd._is_accurate if product.dot.kind.is_float else Winograd._is_exact
        chosen = next((option for option in faster if is_sound(option, product)), None)
        compilation.count(path, chosen is not None)
        return chosen

    def _is_exact(self, product: MatrixProduct) -> bool:
        """Whether transformed integers fit 16 bits, and the sums, before they are divided, 32."""
        dot, (left, right), methods = product.dot, product.dot.args, (self.down, self.across)
        divisor = math.prod(method.divisor for method in methods)
        inputs = max(-left.lo, left.hi) * math.prod(method.gain for method in methods)
        weights = max(-right.lo, right.hi) * math.prod(np.abs(method.weights).sum(1).max() for method in methods)
        return bool(max(inputs, weights) < 1 << 15 and max(-dot.lo, dot.hi) * (divisor & -divisor) < 1 << 31)

    def _is_accurate(self, product: MatrixProduct) -> bool:
        """Whether the error expected of these weights is well inside the bound, which counts the real taps' sizes."""
        border, channels = product.left.buffer.border, product.left.shape[-1]
        real = 3 - max(max(pads) for pads in border.pads) if border else 3  # taps each way, at the worst corner
        sizes = np.abs(taps_of(product)).sum(-1, np.float64)
        corners = itertools.product((slice(real), slice(3 - real, 3)), repeat=2)
        bound = np.min([sizes[:, rows, columns].sum((1, 2)) for rows, columns in corners], 0)
        with np.errstate(all="ignore"):
            weights = transformed_weights(product, self.down, self.across)
            spread = np.einsum("pnc,pnc->pn", weights, weights, dtype=np.float64)
            variance = np.kron(self.down.noise, self.across.noise) @ spread * (1 + channels / 6)
            normal = (sizes.max((1, 2)) > 2.0**-60) | (sizes.max((1, 2)) == 0)
            return real > 0 and bool(np.all(normal & (variance <= VARIANCE_A_TERM * 9 * channels * bound**2)))

    def _cycles(self, kernel: Kernel, product: MatrixProduct, machine: Machine) -> float:
        dtype, channels, columns = factor_type(product), product.left.shape[-1], kernel.shape[-1]
        dot, lanes = machine.dot_for(dtype, dtype), machine.vector_bytes // 4
        assert dot is not None
        points = (self.down.outputs + 2) * (self.across.outputs + 2)
        tiles = math.prod(self.band[:-1]) // (self.down.outputs * self.across.outputs)
        products = max(tiles, 4) * channels * max(columns, lanes) / machine.rate(dot)
        transforms = 3.5 * tiles * (-(-channels * dtype.itemsize // machine.vector_bytes) + 1.5 * -(-columns // lanes))
        weights = channels * columns * dtype.itemsize
        streaming = weights / 8 if points * weights > L2_BYTES * (2 if lanes > 8 else 1) else 0
        copying = 0 if self.shape == kernel.shape else 2 * math.prod(self.shape[:-1]) * (channels + columns) / lanes
        return math.prod(self.shape) / math.prod(self.band) * points * (products + transforms + streaming) + copying

    def band_for(self, kernel: Kernel, compilation: Compilation) -> Shape | None:
        """None if threads had better share each stage of the whole, and so each read only a part of the weights."""
        product = operands(kernel)
        assert product is not None
        band = _band(self.shape, product, self.down, self.across, compilation.options.threads)
        if band == self.shape and compilation.forces(FastPath.BANDS):
            band = (*band[:-3], self.down.outputs, self.across.outputs, band[-1])
        tiles = math.prod(band[:-1]) // (self.down.outputs * self.across.outputs)
        is_short = tiles < min(product.left.shape[-1], band[-1]) / CHANNELS_A_TILE
        points = (self.down.outputs + 2) * (self.across.outputs + 2)
        fits = 4 * tiles * points * (product.left.shape[-1] + band[-1]) <= MOST_BAND_BYTES
        return band if band != self.shape and compilation.takes(FastPath.BANDS, fits and not is_short) else None


def _band(shape: Shape, product: MatrixProduct, down: Method, across: Method, threads: int = 1) -> Shape:
    *batch, height, width, columns = shape
    points, channels = (down.outputs + 2) * (across.outputs + 2), product.left.shape[-1]
    weight_bytes = points * channels * columns * factor_type(product).itemsize
    # Weights that the cache cannot hold are read again for each band, so bands must be longer. With few
    # weights, a short band keeps its temporaries in the first cache.
    wanted = ROWS_FOR_A_PRODUCT * (0.5 if weight_bytes < L2_BYTES * 0.6 else 1 if weight_bytes <= 2 * L2_BYTES else 4)
    whole = height // down.outputs, width // across.outputs

    def misfit(grid: Shape) -> tuple[float, int]:
        count = math.prod(batch) * math.prod(whole) // math.prod(grid)
        idle = steps(count, threads) * threads / count - 1
        return abs(math.log(math.prod(grid) / wanted) - 0.2) + IDLE_WEIGHT * idle, -grid[1]

    rows, tiles = min(itertools.product(*map(_divisors, whole)), key=misfit)
    return (*[1] * len(batch), rows * down.outputs, tiles * across.outputs, columns)


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, min(number, 128) + 1) if number % each == 0]
