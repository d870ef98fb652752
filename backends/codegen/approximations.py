"""The F32 transcendentals, spelled out in simpler primitives: they vectorise, and need no maths library."""

from __future__ import annotations

import math
from collections.abc import Callable

from tosa_core.ir import Expr, Kernel, Kind, apply, const, polynomial, remade, select, with_sign

# Minimax fits, lowest power first.
EXP_TAIL = (0.500000009, 0.166665194, 0.0416662075, 0.00836884203, 0.00139504389)  # (exp(r) - 1 - r) / r**2
TANH_TAIL = (-0.33333295, 0.13331725, -0.0537598194, 0.0206969, -0.0057631904)  # (tanh(x) / x - 1) / s, s = x**2
SIN_TAIL = (-0.166666667, 0.00833333292, -0.0001984111, 2.75377536e-06, -2.41037078e-08)  # likewise
TANH_SERIES_END = 0.625
# Constants in two parts, the first so short that its products with whole numbers are exact.
LN2_HIGH = 0.693359375
LN2_LOW = math.log(2) - LN2_HIGH
PI_HIGH = 3.1415926218032837
PI_LOW = 3.178650954705639e-08
# Adding this leaves a float's nearest integer in its low bits.
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
ROOT_HALF_BITS = 0x3F3504F3


def _fma(x: Expr, y: Expr | float, z: Expr | float) -> Expr:
    return apply("fma", x, *(each if isinstance(each, Expr) else const(each, x.kind) for each in (y, z)))


def _exp(x: Expr) -> Expr:
    x = x.max(-104).min(89)
    rounded = _fma(x, 1 / math.log(2), ROUNDER)
    whole, biased = rounded - ROUNDER, (apply("bits", rounded) - (ROUNDER_BITS - 2 * 127)).within(103, 383)
    rest = _fma(whole, -LN2_LOW, _fma(whole, -LN2_HIGH, x))
    # The power of two comes as two factors, so that neither leaves the normal range.
    half = biased >> 1
    first, second = (apply("from_bits", each.within(51, 192) << 23) for each in (half, biased - half))
    return _fma(_fma(rest * rest, polynomial(rest, EXP_TAIL), rest), first, first) * second


def _log(x: Expr, kind: Kind = Kind.F32) -> Expr:
    tiny = x < 2.0**-126
    bits = apply("bits", select(tiny, x * 2.0**24, x)) & 0x7FFFFFFF
    power = bits - ROOT_HALF_BITS >> 23
    fraction = apply("from_bits", (bits - (power << 23)).within(0, 1 << 30)).to(kind)
    ratio = (fraction - 1) / (fraction + 1)
    square, whole = ratio * ratio, (power - select(tiny, 24, 0)).to(kind)
    series = polynomial(square, [2 / (2 * term + 3) for term in range(4 if kind is Kind.F32 else 7)])
    value = _fma(whole, LN2_HIGH, _fma(ratio * square, series, _fma(whole, LN2_LOW, ratio + ratio)))
    edge = select(x.equals(0), -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), value, edge.to(kind))


def _pow(x: Expr, y: Expr) -> Expr:
    exponent = (_log(x, Kind.F64) * y.to(Kind.F64)).max(-200).min(200)
    high = exponent.to(Kind.F32)
    return _exp(high) * (exponent - high.to(Kind.F64) + 1).to(Kind.F32)


def _tanh(x: Expr) -> Expr:
    size = apply("abs", x)
    square = size * size
    near = _fma(size * square, polynomial(square, TANH_TAIL), size)
    return with_sign(select(size < TANH_SERIES_END, near, 1 - 2 / (_exp(size + size) + 1)), x)


def _wave(x: Expr, half_turns: float) -> Expr:
    """sin(x + half_turns * pi)."""
    wide = x.to(Kind.F64)
    count = apply("rint", _fma(wide, 1 / math.pi, half_turns))
    steps = count - half_turns
    rest = _fma(steps, -PI_LOW, _fma(steps, -PI_HIGH, wide)).max(-1.5708).min(1.5708).to(Kind.F32)
    square = rest * rest
    value = _fma(rest * square, polynomial(square, SIN_TAIL), rest).max(-1).min(1)
    return select(apply("floor", count * 0.5).equals(count * 0.5), value, -value)


APPROXIMATIONS: dict[str, Callable[..., Expr]] = {
    "cos": lambda x: _wave(x, 0.5),
    "exp": _exp,
    "log": _log,
    "pow": _pow,
    "sin": lambda x: select(x.equals(0), x, _wave(x, 0)),
    "tanh": _tanh,
}


def without_transcendentals(kernel: Kernel) -> Kernel:
    return kernel.rewritten(
        lambda node, args: (
            APPROXIMATIONS[node.op](*args) if node.op in APPROXIMATIONS else remade(node, args, node.view)
        )
    )
