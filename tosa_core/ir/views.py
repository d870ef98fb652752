"""Flat buffers, and the strided views that stand in for every layout operator."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tosa_core.graph import Shape
from tosa_core.graph.dtypes import Array


class Border(NamedTuple):
    """Padding that is written once, when memory is allocated. Buffers with equal borders can share memory."""

    value: bytes  # one element
    shape: Shape
    pads: tuple[tuple[int, int], ...]


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for `size` elements: float32, float64 or integers. Bools and narrow floats are held as integers."""

    dtype: np.dtype[Any]
    size: int
    bounds: tuple[int, int] | None = None  # of the integers that it holds, where tighter than the type's
    data: Array | None = None  # a constant's, flat
    opaque: bool = False  # a constant that is to be read at run time, not folded
    border: Border | None = None
    mutable: bool = False  # updated in place, so reads and writes must keep their order
    rectified: bool = False  # a dot's operand that is never negative, so that many of its elements are likely to be 0

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


# Stands for an endless buffer that holds 0, 1, 2, ...: loading from it gives coordinates.
POSITIONS = Buffer(np.dtype(np.int64), 0)


@functools.lru_cache(4096)
def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for side in reversed(shape):
        strides.append(step if side > 1 else 0)
        step *= side
    return tuple(reversed(strides))


class View(NamedTuple):
    """Element `i` of the view is element `offset + sum(i * strides)` of the buffer. A side of 1 has stride 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> View:
        return View(buffer, tuple(shape), contiguous_strides(tuple(shape)))

    @staticmethod
    def of_array(array: Array, opaque: bool = False) -> View:
        flat = (array if array.flags.c_contiguous and array.flags.aligned else array.copy()).reshape(-1)
        if flat.dtype == np.bool_:
            flat = flat.view(np.uint8)
        bounds = None if flat.dtype.kind == "f" or not flat.size else (int(flat.min()), int(flat.max()))
        return View.whole(Buffer(flat.dtype, flat.size, bounds, flat, opaque), array.shape)

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> View:
        """Another view of the same buffer, starting `skip` elements on."""
        strides = tuple(stride if side > 1 else 0 for side, stride in zip(shape, strides, strict=True))
        return View(self.buffer, tuple(shape), strides, self.offset + skip)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """The first and the last element of the buffer that the view reaches."""
        spans = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(s for s in spans if s < 0), self.offset + sum(s for s in spans if s > 0)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of the buffer, in order."""
        return self.size == self.buffer.size and self.strides == contiguous_strides(self.shape)

    def memory_order(self) -> list[int]:
        """The axes from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def broadcast(self, shape: Shape) -> View:
        """Stretches sides of 1, aligning the last axes."""
        strides = (0,) * len(shape) + self.strides
        return View(self.buffer, shape, strides[len(strides) - len(shape) :], self.offset)

    def permute(self, axes: Sequence[int | None]) -> View:
        """Axis `i` becomes the old `axes[i]`, or a new side of 1 for None. Axes left out stay at coordinate 0."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return View(self.buffer, shape, tuple(0 if axis is None else self.strides[axis] for axis in axes), self.offset)

    def slice(self, start: Sequence[int], size: Sequence[int], step: Sequence[int] | None = None) -> View:
        skip = sum(first * stride for first, stride in zip(start, self.strides, strict=True))
        strides = self.strides if step is None else [a * b for a, b in zip(self.strides, step, strict=True)]
        return self.strided(size, strides, skip)

    def along(self, axis: int, start: int, size: int, step: int = 1) -> View:
        """A slice of one axis."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = size
        strides[axis] *= step
        return self.strided(shape, strides, start * self.strides[axis])

    def split(self, axis: int, *sides: int) -> View:
        """Divides one axis into several."""
        inner = [stride * self.strides[axis] for stride in contiguous_strides(sides)]
        return self.strided(
            (*self.shape[:axis], *sides, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *inner, *self.strides[axis + 1 :]),
        )

    def compact(self) -> View:
        """The view with its broadcast sides back at 1."""
        shape = [n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, tuple(shape), self.strides, self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in the same order, or None if strides cannot describe that."""
        return self if shape == self.shape else self.through(View.whole(POSITIONS, shape))

    def through(self, outer: View) -> View | None:
        """What `outer` sees if its buffer holds this view's elements in order, or None if that is not strided."""
        runs = [(side, strides[0]) for side, strides in reversed(merge_axes(self.shape, [self.strides]))]
        if len(runs) <= 1:
            step = runs[0][1] if runs else 0
            return self.strided(outer.shape, [stride * step for stride in outer.strides], outer.offset * step)
        # Written in the mixed radix of the runs, a position moves linearly for as long as no digit carries.
        lowest = _digits(outer.offset, runs)
        highest = list(lowest)
        skip = sum(digit * step for digit, (_, step) in zip(lowest, runs, strict=True))
        strides = []
        for side, stride in zip(outer.shape, outer.strides, strict=True):
            sign, reach = (1, highest) if stride >= 0 else (-1, lowest)
            digits = _digits(abs(stride), runs)
            for place, digit in enumerate(digits):
                reach[place] += sign * digit * (side - 1)
            strides.append(sign * sum(digit * step for digit, (_, step) in zip(digits, runs, strict=True)))
        if min(lowest) < 0 or any(digit >= side for digit, (side, _) in zip(highest, runs, strict=True)):
            return None
        return self.strided(outer.shape, strides, skip)

    def array(self, memory: Array | None = None) -> Array:
        """The view as a NumPy array on the buffer's flat `memory`; constants and positions bring their own."""
        if self.buffer is POSITIONS:
            grids = np.indices(self.compact().shape, sparse=True)
            total = sum(
                (grid * stride for grid, stride in zip(grids, self.strides, strict=True)), np.int64(self.offset)
            )
            return np.broadcast_to(total, self.shape)
        flat = self.buffer.data if memory is None else memory
        assert flat is not None
        item = flat.itemsize
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * item, tuple(s * item for s in self.strides))


def _digits(position: int, runs: Sequence[tuple[int, int]]) -> list[int]:
    digits = []
    for side, _ in runs[:-1]:
        position, digit = divmod(position, side)
        digits.append(digit)
    return [*digits, position]


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """The fewest axes that walk several views alike: each with its side, and its stride in every view."""
    merged: list[tuple[int, Shape]] = []
    for axis, side in enumerate(shape):
        if side == 1:
            continue
        steps = tuple(each[axis] for each in strides)
        if merged and merged[-1][1] == tuple(step * side for step in steps):
            merged[-1] = merged[-1][0] * side, steps
        else:
            merged.append((side, steps))
    return merged
