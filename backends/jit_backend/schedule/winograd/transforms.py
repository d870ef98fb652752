"""Winograd's transforms for three taps along one axis, with 2 and with 4 outputs at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tosa_core.ir import Expr, apply, const
from tosa_core.plugin import Array

Line = list[Expr]
Transform = Callable[[Line], Line]
INT32_BOUNDS = -(1 << 31), (1 << 31) - 1


def _sum(x: Expr, factor: int, y: Expr) -> Expr:
    """x * factor + y. Narrowing the range is what keeps integers in 32 bits, where they wrap."""
    if x.kind.is_float:
        return y + x if factor == 1 else y - x if factor == -1 else apply("fma", x, const(factor, x.kind), y)
    term = (x * abs(factor)).within(*INT32_BOUNDS)
    return (y + term if factor > 0 else y - term).within(*INT32_BOUNDS)


def _inputs_for_2(d: Line) -> Line:
    return [_sum(d[2], -1, d[0]), _sum(d[1], 1, d[2]), _sum(d[1], -1, d[2]), _sum(d[3], -1, d[1])]


def _outputs_for_2(m: Line) -> Line:
    return [_sum(_sum(m[1], 1, m[2]), 1, m[0]), _sum(m[3], -1, _sum(m[2], -1, m[1]))]


def _inputs_for_4(d: Line) -> Line:
    even, odd = _sum(d[2], -4, d[4]), _sum(d[1], -4, d[3])
    outer, inner = _sum(d[2], -1, d[4]), _sum(d[1], -1, d[3])
    first, last = _sum(_sum(d[2], -1, d[0]), 4, outer), _sum(inner, -4, _sum(d[3], -1, d[5]))
    return [first, _sum(odd, 1, even), _sum(odd, -1, even), _sum(inner, 2, outer), _sum(inner, -2, outer), last]


def _outputs_for_4(m: Line) -> Line:
    near, near_odd = _sum(m[2], 1, m[1]), _sum(m[2], -1, m[1])
    far, far_odd = _sum(m[4], 1, m[3]), _sum(m[4], -1, m[3])
    last = _sum(m[5], 4, _sum(far_odd, 8, near_odd))
    return [_sum(far, 1, _sum(near, 1, m[0])), _sum(far_odd, 2, near_odd), _sum(far, 4, near), last]


@dataclass(frozen=True)
class Method:
    """Along one axis: so many outputs from two more inputs."""

    outputs: int
    before: Transform
    after: Transform
    weights: list[list[int]]
    divisor: int  # of `weights`

    @functools.cached_property
    def gain(self) -> int:
        """The most by which `before` multiplies the inputs' size."""
        return int(np.abs(self._matrix(self.before)).sum(1).max())

    @functools.cached_property
    def noise(self) -> Array:
        """For each point, how much of a rounding error's variance reaches the average output."""
        variances: Array = (self._matrix(self.before) ** 2).sum(1) * (self._matrix(self.after) ** 2).mean(0)
        return variances

    def _matrix(self, transform: Transform) -> Array:
        units = np.eye(self.outputs + 2, dtype=int).tolist()
        return np.array([[value.lo for value in transform(list(map(const, unit)))] for unit in units]).T


METHODS = (
    Method(
        4,
        _inputs_for_4,
        _outputs_for_4,
        [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
        24,
    ),
    Method(2, _inputs_for_2, _outputs_for_2, [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], 2),
)
