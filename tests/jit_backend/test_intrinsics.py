"""Instructions that the test machine may lack, checked against what LLVM knows of them."""

import re

import numpy as np
import pytest
from llvmlite import binding

from tosa_core.ir import Expr, Kind, Rows, View
from tosa_jit_backend.llvm.arithmetic import Arithmetic
from tosa_jit_backend.llvm.binding import parse, target_machine
from tosa_jit_backend.llvm.builder import ATTRIBUTES, Function, Value, literal, vector_literal
from tosa_jit_backend.llvm.dots import dot_step
from tosa_jit_backend.llvm.lookups import ByteTable
from tosa_jit_backend.llvm.templates.assembly import AssemblyLoop, Stream
from tosa_jit_backend.schedule.narrowing import Narrow, pack_order
from tosa_jit_backend.target import Machine

FEATURES = {"avx", "avx2", "avx512f", "avx512bw", "avx512vl", "avx512vbmi"}
MACHINE = Machine("x86_64-unknown-linux-gnu", "icelake-server", frozenset(FEATURES))
rng = np.random.default_rng(0)


def numbers(purpose, number, element):
    return literal(number, element, 1)


def evaluated(fn, result, data=""):
    source = "\n".join([data, *fn.declarations, f"define {result.type} @f() {{", fn.body(), f"ret {result}", "}"])
    assert "avx512" in source
    module = parse(source, MACHINE)
    builder = binding.create_pass_builder(target_machine(MACHINE), binding.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    returned = re.search(r"ret <\d+ x i\d+> <(.*)>", str(module))[1]
    module.close()
    return [int(each.split()[1]) for each in returned.split(",")]


def test_packing_puts_reordered_lanes_in_order():
    fn, values = Function(), rng.integers(-50_000, 50_000, 32)
    node = Expr("narrow", (), Kind.INT, (-32768, 32767), Narrow(0, pack_ordered=True))
    result = Arithmetic(fn, MACHINE, 32, numbers).apply(
        node, [vector_literal(tuple(values[pack_order(16)].tolist()), "i32")]
    )
    assert evaluated(fn, result) == values.clip(-32768, 32767).tolist()


def test_permutes_read_every_entry_of_a_table():
    fn, entries, indices = Function(), rng.integers(-128, 128, 256, np.int8), rng.permutation(256) - 128
    index = Expr("load", (), Kind.INT, (-128, 127))
    node = Expr("gather", (index,), Kind.INT, (-128, 127), Rows(-128, 127, 1), View.of_array(entries).permute([]))
    table = ByteTable.of(node, MACHINE)
    result = table.read(
        fn, node, Value("@table", "ptr"), {index: vector_literal(tuple(indices.tolist()), "i8")}, numbers
    )
    rows = (str(vector_literal(tuple(row), "i8")) for row in table.entries.reshape(4, 64).tolist())
    data = f"@table = constant [4 x <64 x i8>] [{', '.join(rows)}]"
    assert evaluated(fn, result, data) == entries[indices + 128].tolist()


@pytest.mark.parametrize("features", [FEATURES | {"avx512vnni"}, {"avx", "avx2", "avxvnni"}])
@pytest.mark.parametrize("which", [0, 1])
def test_a_step_in_assembly_has_the_instruction_that_llvm_makes_of_the_intrinsic(features, which):
    machine = Machine(MACHINE.triple, "x86-64", frozenset(features))
    dot, lanes = machine.dots()[which], machine.vector_bytes // 4
    total, left, right = Value("%sum", "i32", lanes), Value("%left", "ptr"), Value("%right", "ptr")

    def instruction(write):
        """With registers named for the argument that each was loaded through."""
        fn = Function()
        result = write(fn)
        header = f"define {total.type} @f({total}, {left}, {right}) {ATTRIBUTES} {{"
        source = "\n".join([*fn.declarations, header, fn.body(), f"ret {result}", "}"])
        text = target_machine(machine).emit_assembly(parse(source, machine))
        loaded = {
            register: pointer for pointer, register in re.findall(r"\((%r[ds]i)(?:,%\w+)?\), (%[yz]mm\d+)\n", text)
        }
        name, *operands = re.search(r"(vpdp\w+)\s+\(?(%\w+)\)?, (%\w+), (%\w+)", text).groups()
        return "{vex}" in text, name, [loaded.get(each, each) for each in operands]

    def by_intrinsic(fn):
        spread = fn.shuffle(fn.load(left, "i32", 1), [0] * lanes)
        return dot_step(fn, dot, total, spread, fn.load(right, "i32", lanes))

    loop = AssemblyLoop(dot, False, Stream([(left, 0)], 4), Stream([(right, 0)], 4 * lanes), Stream([], 0), 1, 1)
    assert instruction(lambda fn: loop.added(fn, [total])[0]) == instruction(by_intrinsic)
