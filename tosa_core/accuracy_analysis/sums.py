"""What is added up over the samples for one layer. Its size does not grow with their number."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding
from tosa_core.graph.dtypes import Array

# The rows of `Sums.channels`. All but the last three are sums of squares or of products, in real units.
SIGNAL, ACTUAL, PRODUCT, NOISE, ROUNDING, SATURATION, EXPECTED, EXCESS, OFFSET, SATURATED, COUNT = range(11)
_MAGNITUDE_SHIFT = 21  # float32's bits, shifted so far, number its quarter octaves
_MAGNITUDES = 1 << 31 - _MAGNITUDE_SHIFT
_BLOCK = 1 << 16  # values that are worked on together, which stay in the cache
_MOST_CHANNELS = 1 << 13
_VALUES_COUNTED = 1 << 20  # in one sample, for the histogram of magnitudes


@dataclass
class Sums:
    channels: Array
    peaks: Array  # the float tensor's largest magnitude in each channel
    magnitudes: Array  # how many of its values lie in each quarter octave
    levels: Array  # how many integers lie in each 256th of their range
    used: Array  # a bit for each integer that occurs

    def add(self, other: Sums) -> None:
        if self.peaks.size != other.peaks.size:  # the axis is one of varying length, so it holds no channels
            for each in self, other:
                each.channels, each.peaks = each.channels.sum(1, keepdims=True), each.peaks.max(keepdims=True)
        self.channels, self.peaks = self.channels + other.channels, np.maximum(self.peaks, other.peaks)
        self.magnitudes, self.levels = self.magnitudes + other.magnitudes, self.levels + other.levels
        self.used = self.used | other.used

    def total(self, row: int) -> float:
        return float(self.channels[row].sum())

    @property
    def median(self) -> float:
        """Of the magnitudes other than zero, to within a tenth."""
        counts = self.magnitudes[1:].cumsum()
        if not counts[-1]:
            return 0
        place = 1 + int(counts.searchsorted(counts[-1] / 2))
        return (magnitude(place) + magnitude(place + 1)) / 2

    def below(self, limit: float) -> tuple[float, float]:
        """The share of the values other than zero that are smaller than `limit`, and their share of all sizes."""
        places = np.flatnonzero(self.magnitudes[1:]) + 1
        counts, sizes = self.magnitudes[places], np.array([magnitude(int(each)) for each in places]) * 2 ** (1 / 8)
        small = sizes < limit
        return float(counts[small].sum() / (counts.sum() or 1)), float(
            counts[small] @ sizes[small] / (counts @ sizes or 1)
        )


def magnitude(place: int) -> float:
    """The least value in that quarter octave."""
    return float(np.uint32(min(place, _MAGNITUDES - 5) << _MAGNITUDE_SHIFT).view(np.float32))


def summed(
    actual: Array,
    reference: Array,
    expected: Array | None,
    encoding: Encoding | None,
    axis: int,
    bounds: tuple[float, float],
) -> Sums:
    """`reference` is from the float graph's own run, and `expected` from its layer on the quantised layer's inputs.

    All have one shape. Values beyond `bounds` are about to be clamped, so they count as lying on them.
    """
    count = actual.shape[axis] if actual.ndim and actual.shape[axis] <= _MOST_CHANNELS else 1
    arrays = [
        np.moveaxis(each, axis, -1) if count > 1 else each for each in (actual, reference, expected) if each is not None
    ]
    arrays = [each.reshape(-1, count) for each in arrays]
    has_levels = encoding is not None and actual.itemsize <= 2
    levels = np.zeros(1 << 8 * actual.itemsize if has_levels else 256, np.int64)
    sums = Sums(np.zeros((COUNT + 1, count)), np.zeros(count), np.zeros(_MAGNITUDES, np.int64), levels, levels)
    rows, stride = max(1, _BLOCK // count), 2 * (actual.size // _VALUES_COUNTED // 2) + 1
    with np.errstate(all="ignore"):
        for start in range(0, len(arrays[0]), rows):
            integers, *floats = (each[start : start + rows] for each in arrays)
            values = [encoding.real(integers) if encoding else integers, *floats]
            values = [_finite(each.astype(np.float32, copy=False), bounds) for each in values]
            _add_block(sums.channels, encoding, *values)
            sizes = np.abs(values[1])
            np.maximum(sums.peaks, sizes.max(0), out=sums.peaks)
            places = sizes.reshape(-1)[start % stride :: stride].view(np.uint32) >> _MAGNITUDE_SHIFT
            sums.magnitudes += np.bincount(places, minlength=_MAGNITUDES)
            if has_levels:
                levels += np.bincount(integers.reshape(-1).view(f"u{actual.itemsize}"), minlength=levels.size)
    levels = np.roll(levels, levels.size // 2) if actual.dtype.kind == "i" else levels
    sums.levels, sums.used = levels.reshape(256, -1).sum(1), np.packbits(levels > 0)
    return sums


def _finite(values: Array, bounds: tuple[float, float]) -> Array:
    """Infinities, as in a mask, and NaNs become large numbers whose squares can still be added up."""
    if bounds != (-math.inf, math.inf):
        values = values.clip(max(bounds[0], -1e15), min(bounds[1], 1e15))
    if -1e15 <= values.min() <= values.max() <= 1e15:
        return values
    return np.asarray(np.nan_to_num(values, nan=1e15).clip(-1e15, 1e15))


def _add_block(
    sums: Array, encoding: Encoding | None, actual: Array, reference: Array, expected: Array | None = None
) -> None:
    def add(row: int, first: Array, second: Array | None = None) -> None:
        sums[row] += np.einsum("ij,ij->j", first, first if second is None else second)

    sums[COUNT] += len(actual)
    add(SIGNAL, reference)
    add(ACTUAL, actual)
    add(PRODUCT, actual, reference)
    add(NOISE, actual - reference)
    if encoding:
        inside = encoding.clipped(reference)
        add(ROUNDING, encoding.rounded(inside) - inside)
        if (beyond := reference - inside).any():
            add(SATURATION, beyond)
            sums[SATURATED] += np.count_nonzero(np.abs(beyond) > encoding.scale / 2, axis=0)
    if expected is not None:
        add(EXPECTED, expected)
        errors = actual - (encoding.clipped(expected) if encoding else expected)
        half = np.float32(encoding.scale / 2 if encoding else 0)
        errors -= errors.clip(-half, half)
        add(EXCESS, errors)
        sums[OFFSET] += errors.sum(0)
