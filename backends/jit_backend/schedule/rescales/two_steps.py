"""A RESCALE in two multiply-adds, between conversions to float and back.

The wanted result is floor(v), clamped to at most 256 levels, where v = (x * M + A) * u and u = 2**-shift. M is first
scaled to 31 bits. Each step below holds for every channel, and `in_two_steps` gives up if one of its conditions fails.

1. Add a whole number to v, so that the levels that matter lie from a power of two, P, to 2 * P. Floats there are evenly
   spaced, d = P * 2**-23 apart, and every level is one.
2. Move most of A into x: with X = x + lift, v = (X * M + rest) * u and |rest| <= M / 2. Wherever v <= 2 * P, |X| is at
   most `reach`, which must be at most 2**24, so that X is exact as a float.
3. Split M into `low`, its last 7 bits, and the 24 above them. Both parts times u are exact as floats.
4. Compute t = fma(X, low * u, c), where c is (rest + E) * u - d / 2 as a float. Rounding c and rounding t each err by
   at most 2**-24 of their size, and E, `error`, is more than the two together in units of u.
5. Compute w = fma(X, (M - low) * u, t). Before its one rounding, w = v - d / 2 + e, for some e between 0 and 2 * E * u.
6. Rounding to the nearest float gives at least a level L exactly when w is above L - d / 2, that is when v + e > L.
   So truncating w gives floor(v), unless v lies within 2 * E * u below a level.
7. `Line.shortfalls` finds how near below any level v can lie, for any integer X. That must be more than 2 * E * u.

Outside P to 2 * P, w still rises with X, and the clamp gives the end level. DOUBLE_ROUND takes a constant from A for
negative x, so each side has its own c and its own check.
"""

from __future__ import annotations

import numpy as np

from tosa_core.ir import Expr, Kind, apply, constant, select
from tosa_jit_backend.schedule.rescales.line import EXACT, LEVELS, LOW_BITS, Line


def in_two_steps(line: Line) -> Expr | None:
    """The level, wherever that is inside the clamp, and otherwise a number past the same end."""
    multiplier, shift, drop, shape = line.multiplier, line.shift, line.drop, line.shape

    # Steps 1 and 2. Level `base` moves to `power`, which a shallow line needs to be small for X to stay exact.
    base, power = np.asarray(line.lowest), np.asarray(LEVELS)
    if 2 * LEVELS << max(int(shift.max()) - 30, 0) >= EXACT:
        base = np.maximum(line.least - 1, base)
        power = 1 << np.frexp(line.most - base)[1].astype(np.int64)
    addend = line.addend + (power - base << shift)
    lift = (addend + multiplier // 2) // multiplier
    rest, reach = addend - lift * multiplier, ((2 * power << shift) + drop) // multiplier + 2
    lifted, unit = line.x + constant(lift * line.live, shape), 2.0**-shift
    if reach.max() > EXACT or max(-lifted.lo, lifted.hi) * max((multiplier * unit).max(), 0.5) >= 1 << 30:
        return None

    # Steps 3 to 7, in units of u.
    low, start = multiplier % (1 << LOW_BITS), rest - power / unit / EXACT
    error = (2 * (np.abs(start) + drop) + reach * low) / EXACT + 1
    for each in (rest,) if line.zero is None else (rest, rest - drop):
        if (line.shortfalls(each, power + 1, int(power.max())).min(0) + 1 <= 2 * error).any():
            return None

    value, pruned = lifted.to(Kind.F32), line.least - base + power
    first = line.floats((start + error) * unit, pruned)
    if line.zero is not None:
        negative = value < constant(np.asarray(lift + line.zero, np.float32), shape)
        first = select(negative, line.floats((start + error - drop) * unit, pruned), first)
    small = apply("fma", value, line.floats(low * unit), first)
    level = apply("fma", value, line.floats((multiplier - low) * unit), small).to(Kind.INT)
    return level.within(-(3 << 29), 3 << 29) + constant(np.asarray(base - power), shape)
