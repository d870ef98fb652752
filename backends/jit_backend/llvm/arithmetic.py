"""The primitives, as vector instructions."""

from __future__ import annotations

from collections.abc import Sequence

from tosa_core.ir import Expr, Kind
from tosa_jit_backend.llvm.builder import ELEMENTS, FLOATS, Function, Value, literal
from tosa_jit_backend.llvm.parameters import Numbers
from tosa_jit_backend.llvm.saturation import saturated
from tosa_jit_backend.target import Machine

INTEGER_INSTRUCTIONS = {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "shr": "ashr"}
FLOAT_INSTRUCTIONS = {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq"}
FLOAT_INTRINSICS = {"abs": "fabs", **{name: name for name in ("fma", "sqrt", "floor", "ceil", "rint")}}


def resized(fn: Function, value: Value, bits: int) -> Value:
    return fn.cast("sext" if bits > value.bits else "trunc", value, f"i{bits}")


def widened(fn: Function, value: Value, lanes: int) -> Value:
    """A value that is the same in all lanes, given so many."""
    if value.lanes == lanes:
        return value
    return value._replace(lanes=lanes) if value.number is not None else fn.shuffle(value, [0] * lanes)


class Arithmetic:
    def __init__(self, fn: Function, machine: Machine, least_bits: int, numbers: Numbers) -> None:
        """Integers are computed in `least_bits` or more, since changing width costs more than it saves."""
        self.fn, self.machine, self.least_bits, self.numbers = fn, machine, least_bits, numbers

    def apply(self, node: Expr, args: Sequence[Value]) -> Value:
        fn, op, last = self.fn, node.op, args[-1]
        if op == "convert":
            return self._convert(node, last)
        if op == "bits":
            return fn.cast("bitcast", last, "i32")
        if op == "from_bits":
            return fn.cast("bitcast", resized(fn, last, 32), "float")
        if op == "to_half":
            return fn.cast("zext", fn.cast("bitcast", fn.cast("fptrunc", last, "half"), "i16"), "i32")
        if op == "from_half":
            return fn.cast("fpext", fn.cast("bitcast", resized(fn, last, 16), "half"), "float")
        if op == "wrap":
            return resized(fn, last, node.param)
        if op == "clz":
            return fn.overloaded("ctlz", resized(fn, last, node.param), literal(0, "i1"))
        if op == "scale":
            return self._scale(node, *args)
        if op == "narrow":
            return saturated(fn, self.machine, self.numbers, node, self.as_bits(last, 32))
        lanes = max(arg.lanes for arg in args)
        if last.element in FLOATS or last.element == "i1":
            args = [widened(fn, arg, lanes) for arg in args]
        else:
            bits = self._width(node, args)
            args = [widened(fn, arg if arg.element == "i1" else self.as_bits(arg, bits), lanes) for arg in args]
        if op in ("shl", "shr") and node.args[1].op != "const":
            args[1] = fn.binary("and", args[1], args[1].bits - 1)
        return fn.select(*args) if op == "select" else self.combine(op, *args)

    def as_bits(self, value: Value, bits: int) -> Value:
        if value.number is not None:
            return literal(value.number, f"i{bits}", value.lanes)
        return resized(self.fn, value, bits)

    def combine(self, op: str, *args: Value) -> Value:
        """A primitive on operands of one type."""
        fn, first = self.fn, args[0]
        if first.element not in FLOATS:
            if op in ("min", "max"):
                return fn.overloaded(f"s{op}", *args)
            return self._quotient(*args) if op == "div" else fn.binary(INTEGER_INSTRUCTIONS.get(op, op), first, args[1])
        if op == "fma" and not self.machine.fuses_multiply_add:
            return fn.overloaded("fmuladd", *args)  # llvm.fma would call a library
        if op in FLOAT_INTRINSICS:
            return fn.overloaded(FLOAT_INTRINSICS[op], *args)
        if op == "neg":
            return fn.pure(f"fneg {first}", first.element, first.lanes, first)
        if op.startswith(("min", "max")):
            return self._extremum(op, *args)
        return fn.binary(FLOAT_INSTRUCTIONS.get(op, f"f{op}"), first, args[1])

    def _width(self, node: Expr, args: Sequence[Value]) -> int:
        held = max((min(arg.bits, 32) for arg in args if arg.depth), default=8)
        return max(node.work_bits, held, 8 if node.op in ("min", "max") else self.least_bits)

    def _convert(self, node: Expr, value: Value) -> Value:
        fn = self.fn
        if node.kind is Kind.INT:
            return fn.cast("zext", value, f"i{self.least_bits}") if value.element == "i1" else self.whole(node, value)
        element = ELEMENTS[node.kind]
        if value.element in FLOATS:
            return fn.cast("fpext" if node.kind is Kind.F64 else "fptrunc", value, element)
        if value.element == "i1":
            return fn.cast("uitofp", value, element)
        return fn.cast("sitofp", resized(fn, value, max(node.args[0].bits, 32)), element)

    def whole(self, node: Expr, value: Value) -> Value:
        """An integer node's value, which may have been computed as a float."""
        return self.fn.cast("fptosi", value, f"i{max(node.bits, 32)}") if value.element in FLOATS else value

    def _extremum(self, op: str, a: Value, b: Value) -> Value:
        fn = self.fn
        if not op.endswith("number"):
            a, b = b, a
        # The comparison picks `b` where either is NaN, as x86's own instructions do.
        result = fn.select(fn.binary("fcmp olt" if op.startswith("min") else "fcmp ogt", a, b), a, b)
        suspect = b if op.endswith("number") else a
        return fn.select(fn.binary("fcmp uno", suspect, suspect), a, result)

    def _quotient(self, a: Value, b: Value) -> Value:
        fn = self.fn
        negates = fn.binary("icmp eq", b, -1)
        b = fn.select(fn.binary("or", negates, fn.binary("icmp eq", b, 0)), literal(1, b.element, b.lanes), b)
        if a.bits == 64:
            quotient = fn.binary("sdiv", a, b)
        else:
            exact = fn.binary("fdiv", fn.cast("sitofp", a, "double"), fn.cast("sitofp", b, "double"))
            quotient = fn.cast("fptosi", exact, a.element)
        return fn.select(negates, fn.binary("sub", literal(0, a.element, a.lanes), a), quotient)

    def _scale(self, node: Expr, *args: Value) -> Value:
        fn, lanes, counts = self.fn, max(arg.lanes for arg in args), node.args[3]

        def operand(at: int, bits: int) -> Value:
            value = widened(fn, self.as_bits(args[at], bits), lanes)
            return fn.binary("and", value, 63) if at == 3 and counts.op != "const" else value

        if not self.machine.is_x86 or lanes < 4 or max(node.bits, node.args[0].bits, node.args[1].bits) > 32:
            total = fn.binary("add", fn.binary("mul", operand(0, 64), operand(1, 64)), operand(2, 64))
            return fn.binary("ashr", total, operand(3, 64))
        # x86 multiplies the even 32-bit lanes of a vector into 64 bits, so do even and odd lanes apart.
        halves = []
        for parity in (0, 1):
            value, multiplier = (self._extended(operand(at, 32), parity) for at in (0, 1))
            picks = range(parity, lanes, 2)
            total = fn.binary("add", fn.binary("mul", value, multiplier, here=True), fn.shuffle(operand(2, 64), picks))
            if counts.lo < 32:
                total = fn.binary("lshr" if counts.hi <= 32 else "ashr", total, fn.shuffle(operand(3, 64), picks))
            halves.append(fn.cast("bitcast", total, "i32"))
        high = counts.lo >= 32
        words = fn.shuffle(halves[0], [lane // 2 * 2 + high + lane % 2 * lanes for lane in range(lanes)], halves[1])
        return fn.binary("ashr", words, fn.binary("and", operand(3, 32), 31)) if high else words

    def _extended(self, value: Value, parity: int) -> Value:
        fn = self.fn
        if parity:
            value = fn.shuffle(value, [lane | 1 for lane in range(value.lanes)])
        return fn.binary("ashr", fn.binary("shl", fn.cast("bitcast", value, "i64"), 32, here=True), 32)
