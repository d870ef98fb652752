"""A RESCALE in one multiply-add, with no conversions.

From 2**23 to 2**24 the floats are the whole numbers, and their bits count up with them. So x plus a constant, read as a
float, is x + K. A multiply-add whose result lies there too rounds to a whole number, whose bits give the level.

That line, (x + K) * m + 1/2, is not the RESCALE's: m has 24 bits where the multiplier M has 31. But only the first x of
each level matters, and many lines have the same ones. For every channel:

1. Try m on either side of M. Against the RESCALE's line, that tilts it by a known amount at each level.
2. Each level then allows the line to be raised or lowered only so far. What all of them allow is a window.
3. Whole levels can be added freely, so K sets the line's height through the fraction of K * m. Euclid's algorithm
   finds a K that puts it in the window.

The windows close as the slope gets shallower: from about 1 / 1,000, a layer seldom has one for every channel. Outside
the evenly spaced floats the bits still rise with x, and the clamp gives the end level.
"""

from __future__ import annotations

import numpy as np

from tosa_core.ir import Expr, apply, constant
from tosa_core.plugin import Array
from tosa_jit_backend.schedule.rescales.line import LEVELS, LOW_BITS, Line

MIDDLE, MIDDLE_BITS, HALF_RANGE = 3 << 22, 0x4B400000, 1 << 22  # of the floats that are evenly spaced by one
LARGEST_BITS = 0x7F000000
# In units of 2**-shift. It covers the rounding of the windows, which are found in float32, and keeps clear of ties.
MARGIN = 1 << 11
# A channel's chance of having no window grows with the square of its run past the first, as measured.
SURE_RUN, HOPELESS_RUN, MOST_EXPECTED_FAILURES = 400, 5000, 4
SHORTEST_SHIFT = 32  # a steeper line could take the constant term below zero


def in_one_step(line: Line) -> Expr | None:
    """The level, wherever that is inside the clamp, and otherwise a number past the same end."""
    multiplier, shift, live = line.multiplier, line.shift, line.live
    if line.zero is not None or shift.min() < SHORTEST_SHIFT:
        return None
    # The line is measured from `origin`, the last x below the first level whose start the clamp does not hide.
    first = np.maximum(line.least, line.lowest + 1)
    origin, shortfall = np.divmod((first << shift) - line.addend - 1, multiplier)
    run = 2.0**shift / multiplier  # of x, for each level
    spans = run * (np.minimum(line.most + 2 - first, LEVELS) / LEVELS) ** 2
    if np.square(np.maximum(spans - SURE_RUN, 0) / HOPELESS_RUN).clip(0, 0.5).sum() > MOST_EXPECTED_FAILURES:
        return None  # without the cost of the search
    slopes = np.stack([(multiplier >> LOW_BITS) + side << LOW_BITS for side in (0, 1)])
    lowest, highest = _windows(line, first, slopes - multiplier, run)
    # At the origin, the new line must fall short of that level by about the middle of the window.
    wanted = -(shortfall + 1) + (lowest + highest) // 2 - MIDDLE * slopes - (1 << shift - 1)
    moves, is_found = _multiples_near(wanted % (1 << shift), slopes, 1 << shift, (highest - lowest) // 2 - MARGIN)
    is_found &= np.abs(moves) + (line.most + 2 - first) * run < HALF_RANGE
    if not (is_found.any(0) | ~live).all():
        return None
    slope, move = (np.where(is_found[0], each[0], each[1]) for each in (slopes, moves))
    value = line.x + constant(np.asarray(MIDDLE_BITS + (move - origin) * live), line.shape)
    if value.lo < 0 or value.hi > LARGEST_BITS:
        return None
    height = (MIDDLE + move) * slope + (1 << shift - 1) >> shift
    terms = line.floats(slope * 2.0**-shift), line.floats(MIDDLE + first - 1 - height, MIDDLE + line.least)
    return apply("bits", apply("fma", apply("from_bits", value), *terms)).within(0, LARGEST_BITS) - MIDDLE_BITS


def _windows(line: Line, first: Array, tilts: Array, run: Array) -> tuple[Array, Array]:
    """For each change of slope, the least and the most by which the line may be raised at the origin."""
    levels = np.arange(LEVELS, dtype=np.float32).reshape(-1, *[1] * run.ndim)
    gaps = line.shortfalls(line.addend, first, LEVELS).astype(np.float32)
    # Levels that a channel never reaches would only narrow its window.
    counts = line.most + 2 - first
    if counts.min() < LEVELS // 2:
        gaps, levels = np.where(levels < counts, gaps, gaps[0]), levels * (levels < counts)
    tilted = [gaps - levels * np.asarray(tilt * run, np.float32) for tilt in tilts]
    least, most = (np.array([extreme(each, 0) for each in tilted], np.int64) for extreme in (np.min, np.max))
    return most - line.multiplier, least


def _multiples_near(target: Array, step: Array, modulus: Array, tolerance: Array) -> tuple[Array, Array]:
    """A small k with k * step near enough to the target, modulo the modulus, and whether there is one."""
    left, found = target.astype(float), np.zeros(target.shape)
    # Each remainder of Euclid's algorithm is a known multiple of the step, and takes what is left nearer to zero.
    before, remainder = modulus.astype(float), step.astype(float)
    earlier_multiple, multiple = np.zeros(target.shape), np.ones(target.shape)
    while (is_open := (np.abs(left) > tolerance) & (tolerance > 0) & (remainder != 0)).any():
        divisor = np.where(is_open, remainder, np.inf)
        enough = np.ceil((np.abs(left) - tolerance) / np.abs(divisor))
        times, quotient = np.rint(left / divisor).clip(-enough, enough), np.rint(before / divisor)
        left, found = left - times * remainder, found + times * multiple
        before, remainder = remainder, (before - quotient * remainder) * is_open
        earlier_multiple, multiple = multiple, earlier_multiple - quotient * multiple
    return found.astype(np.int64), np.abs(left) <= tolerance
