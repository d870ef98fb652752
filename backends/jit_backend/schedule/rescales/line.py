"""A RESCALE by constants, as a line whose height is cut into at most 256 levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tosa_core.ir import Expr, Kind, const, constant
from tosa_core.plugin import Array
from tosa_jit_backend.schedule.narrowing import unclamped

LEVELS = 256
MOST_CHANNELS = 1 << 13  # a proof takes time for each
EXACT = 1 << 24  # a float holds every integer up to this
LONGEST_SHIFT = 52  # leaves room in 64 bits for the levels
LOW_BITS = 7  # of a 31-bit multiplier, that a float's 24 leave over
SECOND_ROUNDING = 1 << 31  # what rounding twice takes from the addend of a negative value


class Line(NamedTuple):
    """The level is x * multiplier + addend >> shift, with a multiplier of 31 bits. Each array has every channel."""

    x: Expr
    multiplier: Array
    addend: Array
    shift: Array
    zero: Array | None  # with DOUBLE_ROUND, the addend is less by `drop` where x is below this
    drop: Array
    lowest: int  # the level at which the result is clamped
    least: Array  # the levels that each channel reaches within the clamp
    most: Array
    offset: int  # from a level to the result
    shape: tuple[int, ...]  # to which the arrays broadcast

    @staticmethod
    def of(result: Expr) -> Line | None:
        """If the result is a chain of clamps and offsets that starts from a RESCALE."""
        if result.kind is not Kind.INT or not result.args or result.hi - result.lo >= LEVELS:
            return None
        if result.op != "scale" and result.args[0].hi - result.args[0].lo < LEVELS:
            return None  # its argument has been rewritten, if that is possible
        node, offset = unclamped(result)
        found = _operands(node)
        if found is None or abs(result.lo - offset) > 2 * LEVELS:
            return None
        x, (multiplier, addend, shift), zero, shape = found
        if not (0 <= multiplier.min() <= multiplier.max() < 1 << 31 and 0 <= shift.min() <= shift.max() < 64):
            return None
        if np.abs(addend.astype(float)).max() + max(-x.lo, x.hi) * int(multiplier.max()) > 7 << 60:
            return None
        drop = np.full_like(shift, 0 if zero is None else SECOND_ROUNDING)
        ends = (x.lo * multiplier + addend - drop >> shift, x.hi * multiplier + addend >> shift)
        least, most = (np.clip(end, result.lo - offset, result.hi - offset) for end in ends)
        # Pruned channels give one value, at any scale. A plain line stands in for them.
        live = least < most
        multiplier, addend, shift = np.where(live, multiplier, 1), addend * live, np.where(live, shift, 2)
        spare = 31 - np.frexp(multiplier)[1].astype(np.int64)
        if (shift + spare).max() > LONGEST_SHIFT or (np.abs(addend) >> 61 - spare).any():
            return None
        scaled = multiplier << spare, addend << spare, shift + spare
        return Line(x, *scaled, zero, drop * live << spare, result.lo - offset, least, most, offset, shape)

    @property
    def live(self) -> Array:
        return self.least < self.most

    def floats(self, values: Array, pruned: Array | int = 0) -> Expr:
        return constant(np.asarray(np.where(self.live, values, pruned), np.float32), self.shape)

    def shortfalls(self, addend: Array, first: Array, levels: int) -> Array:
        """For so many levels from `first`, by how much the last x below each falls short of it, less one.

        They are in units of 2**-shift, and `levels` is a power of two.
        """
        multiplier, shift = self.multiplier, self.shift
        modulus, step = multiplier.astype(np.uint32), ((1 << shift) % multiplier).astype(np.uint32)
        residues = np.empty((levels, *multiplier.shape), np.uint32)
        residues[0] = ((first << shift) - addend - 1) % multiplier
        known = 1
        while known < levels:  # below the modulus, the difference wraps and so is the greater
            later = np.add(residues[:known], step, out=residues[known : 2 * known])
            np.minimum(later, later - modulus, out=later)
            step, known = (2 * step.astype(np.int64) % multiplier).astype(np.uint32), 2 * known
        return residues


def _operands(node: Expr) -> tuple[Expr, tuple[Array, Array, Array], Array | None, tuple[int, ...]] | None:
    """What is scaled; the multiplier, addend and shift; where a second rounding starts; and the kernel's shape."""
    later, zero = const(0), None
    if node.op == "shr" and node.args[0].op == "add":
        later, (node, sign) = node.args[1], node.args[0].args
        if node.op != "scale" or sign.op != "shr" or {sign.args[1].param, node.args[3].param} != {31}:
            return None
        signed = sign.args[0]
        is_biased = signed.op == "add" and signed.args[0] is node.args[0]
        if signed.bits > 32 or not (is_biased or signed is node.args[0]):
            return None
        zero = -signed.args[1] if is_biased else const(0)
    constants = [*node.args[1:], later, later if zero is None else zero]
    if node.op != "scale" or node.args[0].bits > 32 or not all(each.is_constant for each in constants):
        return None
    arrays = [each.values() for each in constants]
    if np.broadcast(*arrays).size > MOST_CHANNELS:
        return None
    multiplier, addend, shift, extra, zeros = (each.astype(np.int64) for each in np.broadcast_arrays(*arrays))
    shape = next((each.view.shape for each in constants if each.view), ())
    return node.args[0], (multiplier, addend, shift + extra), None if zero is None else zeros, shape
