"""How a tensor's integers stand for real numbers, and how that is fitted where the file does not say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tosa_core.arrays.quantization import quantize
from tosa_core.graph import Quantization, Shape, Tensor
from tosa_core.graph.dtypes import Array

_VALUES_FITTED = 1 << 16
_MOST_LAYOUTS = 24


@dataclass(eq=False)
class Encoding:
    """Tensors that only pass values on share one, so that a correction reaches them all."""

    scale: float
    zero_point: float
    limits: tuple[int, int]
    origin: str  # "file", "inputs" or "bias" if that settles the scale; or "derived", "fitted" or "guessed"
    extremes: tuple[float, float] | None = None  # of the real values in the first sample
    is_solved: bool = False  # its scale suits all layers together, so no one layer changes it

    @property
    def is_settled(self) -> bool:
        return self.is_solved or self.origin in ("file", "inputs", "bias")

    @property
    def ends(self) -> tuple[float, float]:
        return (self.limits[0] - self.zero_point) * self.scale, (self.limits[1] - self.zero_point) * self.scale

    def real(self, integers: Array) -> Array:
        values = np.array(integers, np.float32)
        values -= np.float32(self.zero_point)
        values *= np.float32(self.scale)
        return values

    def integers(self, values: Array) -> Array:
        """As float64."""
        return quantize(np.nan_to_num(values), Quantization(self.scale, int(self.zero_point)), self.limits)

    def clipped(self, values: Array, margin: float = 0) -> Array:
        """Within the range, or beyond it by at most that share of its width."""
        low, high = self.ends
        return np.asarray(values.clip(low - margin * (high - low), high + margin * (high - low)))

    def rounded(self, values: Array) -> Array:
        """The nearest multiples of the scale, in range or not."""
        return np.asarray(np.rint(values * np.float32(1 / self.scale)) * np.float32(self.scale))

    def usage(self, extremes: tuple[float, float]) -> float:
        """The share of the range that values between these need."""
        rooms = (limit - self.zero_point for limit in self.limits)
        shares = (value / room for value, room in zip(extremes, rooms, strict=True) if abs(room) > 8)
        return max(shares, default=0) / self.scale


class Layout(NamedTuple):
    """Takes a quantised tensor to the shape of its float version: a transpose, if any, and then a reshape."""

    order: tuple[int, ...] | None = None

    def forward(self, array: Array, shape: Shape) -> Array:
        return (array.transpose(self.order) if self.order else array).reshape(shape)

    def back(self, array: Array, shape: Shape) -> Array:
        if not self.order:
            return array.reshape(shape)
        return array.reshape([shape[axis] for axis in self.order]).transpose(np.argsort(self.order))


def layouts(own: Shape, other: Shape) -> Iterator[Layout]:
    """The ways in which the elements could correspond, the likeliest first."""
    long, wanted = [axis for axis, side in enumerate(own) if side != 1], [side for side in other if side != 1]
    ones = [axis for axis in range(len(own)) if axis not in long]
    orders = itertools.permutations(long) if len(long) <= 6 else [tuple(long)]
    fitting = [order for order in orders if len(long) != len(wanted) or [own[axis] for axis in order] == wanted]
    for order in fitting[:_MOST_LAYOUTS] or [tuple(long)]:
        yield Layout(None if list(order) == long else (*ones, *order))


def file_encoding(tensor: Tensor) -> Encoding | None:
    given = tensor.quantization
    if given is None or np.size(given.scale) != 1 or not tensor.dtype.is_integer:
        return None
    # Unsigned inputs and outputs are taken as callers see them.
    limits = (0, (1 << tensor.dtype.bits) - 1) if tensor.unsigned else tensor.dtype.limits
    return Encoding(float(np.ravel(given.scale)[0]), float(np.ravel(given.zero_point)[0]), limits, "file")


def sampled(array: Array) -> Array:
    """Evenly spread values, at a stride that meets every channel."""
    stride = max(1, array.size // _VALUES_FITTED)
    while math.gcd(stride, array.size) > 1:
        stride += 1
    return np.nan_to_num(array.flat[::stride].astype(np.float64), posinf=1e30, neginf=-1e30)


def fitted(integers: Array, values: Array, zero_point: float | None, limits: tuple[int, int]) -> Encoding:
    """The encoding under which most of the integers match the values, so that a few bad channels do not sway it."""
    inside = (integers > limits[0]) & (integers < limits[1])
    if zero_point is None:
        zero_point = _fitted_zero_point(integers[inside], values[inside])
    steps = integers - zero_point
    usable = inside & (steps != 0) if (inside & (steps != 0)).any() else steps != 0
    steps, matched = steps[usable], values[usable]
    scale = 0.0
    if steps.size:
        ratios = matched / steps
        order = ratios.argsort()
        weights = np.abs(steps[order]).cumsum()
        scale = float(ratios[order[weights.searchsorted(weights[-1] / 2)]])
        errors = np.abs(matched - scale * steps)
        near = errors <= max(abs(scale), 4 * float(np.median(errors)))
        scale = float(matched[near] @ steps[near] / (steps[near] @ steps[near]))
    extremes = float(values.min()), float(values.max())
    encoding = Encoding(scale, zero_point, limits, "fitted", extremes)
    if not 1e-30 < scale < 1e30 or unexplained(encoding.real(integers), encoding.clipped(values)) > 0.8:
        # The integers tell nothing, so the range is taken as calibration would have set it.
        finite = values[np.abs(values) < 1e30]
        encoding.scale = float(finite.max(initial=0) - finite.min(initial=0)) / (limits[1] - limits[0]) or 1
    return encoding


def _fitted_zero_point(integers: Array, values: Array) -> float:
    if integers.size < 2 or not integers.std() or not values.std():
        return 0
    slope, offset = np.polyfit(values, integers, 1)
    return float(round(offset)) if slope > 0 else 0


def unexplained(actual: Array, expected: Array) -> float:
    """The squared error as a share of the variance, up to 1."""
    spread = float(expected.var()) + 1e-4 * float(np.mean(expected**2))
    error = float(np.mean((actual - expected) ** 2))
    return min(1, error / spread) if spread else float(error > 0)
