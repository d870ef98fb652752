"""The `narrow` node of `schedule/narrowing.py`, in saturating instructions."""

from __future__ import annotations

from collections.abc import Sequence

from tosa_core.ir import Expr
from tosa_jit_backend.llvm.builder import Function, Value, literal
from tosa_jit_backend.llvm.parameters import Numbers
from tosa_jit_backend.schedule.narrowing import pack_order
from tosa_jit_backend.target import GRANULE_BYTES, Machine

FREE_BOUNDS = (0, 127, 255, -128, 32767, -32768)  # an instruction may saturate to these for nothing


def saturated(fn: Function, machine: Machine, numbers: Numbers, node: Expr, value: Value) -> Value:
    """x86 packs vectors granule by granule, so the lanes are put back in order only once, at the end."""
    width = machine.vector_bytes // 4
    order = list(range(value.lanes))  # the element in each lane
    if node.param.pack_ordered:
        order = [first + each for first in order[:: 2 * width] for each in pack_order(width)]

    def number(name: str, number: int) -> Value:
        if number in FREE_BOUNDS:
            return literal(number, value.element, value.lanes)
        return fn.shuffle(numbers((node, name), number, value.element), [0] * value.lanes)

    is_unsigned = node.bits > 8 and 0 <= node.lo <= node.hi <= 255
    in_bytes = (node.bits == 8 or is_unsigned) and value.lanes >= 4 * width
    # Unsigned words saturate at zero as they lose the offset, which saves the clamp.
    floors = is_unsigned and node.param.offset <= 0 and not in_bytes and width > 4 and value.lanes >= 2 * width
    sign = "s"
    if floors and (pack := machine.pack("packusdw")):
        (value, order), sign = _packed(fn, pack, value, order, width), "u"
    elif (pack := machine.pack("packssdw")) and value.lanes >= 2 * width:
        value, order = _packed(fn, pack, value, order, width)
    else:
        for bound, name in ((-32768, "smax"), (32767, "smin")):
            value = fn.overloaded(name, value, literal(bound, "i32", value.lanes))
        value = fn.cast("trunc", value, "i16")
    if node.param.offset:
        name, offset = ("sadd.sat", node.param.offset) if sign == "s" else ("usub.sat", -node.param.offset)
        value = fn.overloaded(name, value, number("offset", offset))
    if in_bytes and (pack := machine.pack("packuswb" if is_unsigned else "packsswb")):
        sign = "u" if is_unsigned else "s"
        value, order = _packed(fn, pack, value, order, 2 * width)
    for name, bound in (("max", node.lo), ("min", node.hi)):
        value = fn.overloaded(sign + name, value, number(name, bound))
    value = fn.shuffle(value, sorted(range(value.lanes), key=order.__getitem__))
    return fn.cast("zext", value, "i16") if sign == "u" else value


def _packed(fn: Function, intrinsic: str, value: Value, order: Sequence[int], lanes: int) -> tuple[Value, list[int]]:
    """In half the bits, from vectors of so many lanes, and the new order."""
    granule, narrow = 8 * GRANULE_BYTES // value.bits, literal(0, f"i{value.bits // 2}", 2 * lanes)
    vectors = [fn.shuffle(value, range(first, first + lanes)) for first in range(0, value.lanes, lanes)]
    packed = [fn.call(intrinsic, narrow, a, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    places = sorted(range(value.lanes), key=lambda lane: (lane // (2 * lanes), lane % lanes // granule))
    return fn.concatenate(packed), [order[lane] for lane in places]
