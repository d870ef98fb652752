"""Other CPUs' kernels: their tiles and packing run here in portable instructions, and the real ones are compiled."""

import ctypes
import dataclasses
import itertools
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tosa_core
from tests.tools.machines import MACHINES, imitation
from tosa_core import Builder, system
from tosa_core.contract.options import Options
from tosa_core.ir import Compilation
from tosa_jit_backend import JitBackend
from tosa_jit_backend.llvm.binding import Library, object_code, parse, target_machine
from tosa_jit_backend.llvm.emitter import emit
from tosa_jit_backend.runtime.driver import driver_source
from tosa_jit_backend.schedule.scheduler import schedule_program
from tosa_jit_backend.target import Machine


@pytest.fixture(scope="module")
def case():
    """Products of every kind at awkward sizes, with values at the extremes, where a saturating sum would show."""
    rng, b = np.random.default_rng(0), Builder()

    def extremes(*shape):
        return rng.choice([-128, -127, 127, 127, 5], shape)

    image, wide = b.input("image", "int8", (1, 9, 7, 19)), b.input("wide", "int16", (1, 5, 5, 7))
    left, right = b.input("left", "int8", (2, 13, 37)), b.input("right", "int8", (2, 37, 70))
    deep = b.input("deep", "int8", (1, 3, 4, 1380))
    graph = b.build(
        b.rescale(b.conv2d(image, extremes(70, 3, 3, 19), pad=1, input_zp=-128), scale=np.geomspace(1e-5, 1e-3, 70)),
        b.conv2d(image, extremes(5, 1, 3, 19), stride=2, input_zp=127, weight_zp=-128),
        b.depthwise_conv2d(image, extremes(3, 3, 19, 1), pad=1, input_zp=9),
        b.conv2d(wide, extremes(20, 3, 3, 7)),
        b.table(
            b.rescale(b.conv2d(deep, extremes(96, 1, 1, 1380), input_zp=127), scale=2e-4),
            np.arange(256) * 7 % 251 - 125,
        ),
        b.rescale(b.depthwise_conv2d(b.slice(deep, (0,) * 4, (1, 3, 4, 64)), extremes(3, 3, 64, 1), pad=1), scale=2e-3),
        b.matmul(left, right, -7, 100),
        b.matmul(b.cast(left, "fp32"), b.cast(right, "fp32")),
        b.matmul(*(b.cast(b.slice(x, (0, 0, 0), (2, 12, 12)), "bf16") for x in (left, right))),
    )
    inputs = [extremes(*tensor.shape) * (256 if tensor is wide else 1) for tensor in graph.inputs]
    return graph, inputs, tosa_core.run(graph, inputs, backend="numpy", optimize=False)


def kernels_of(graph, machine):
    calls, compilation = [], Compilation(Options())
    schedule_program(graph, machine, compilation, lambda _, each: calls.append(emit(each, machine, compilation)))
    return "\n".join(dict.fromkeys(piece for call in calls for piece in call.source))


@pytest.mark.parametrize("name", MACHINES)
def test_each_machines_plan_is_exact(case, name):
    graph, inputs, expected = case
    np.testing.assert_equal(tosa_core.run(graph, inputs, backend=JitBackend(imitation(name))), expected)


@pytest.mark.parametrize("name", MACHINES)
def test_each_machines_code_has_its_dot_product_instruction(case, name):
    machine, instruction = MACHINES[name]
    assembly = target_machine(machine).emit_assembly(parse(kernels_of(case[0], machine), machine))
    assert re.search(instruction, assembly)
    assert "pmaddubsw" not in assembly


COMPILE = """
import pickle, sys
from tosa_jit_backend.llvm.binding import object_code, target_machine
source, machine = pickle.load(sys.stdin.buffer)
sys.stdout.buffer.write(object_code(source, machine, target_machine(machine)))
"""


@pytest.mark.parametrize("name", ["avx512-vnni", "avx512-vbmi", "avx512-bf16"])
def test_each_machines_code_compiles_when_only_some_lanes_of_a_byte_shuffle_are_stored(name):
    """LLVM runs in a process of its own, which can be ended if it loops."""
    b, outputs, machine = Builder(), [], MACHINES[name][0]
    for at, (columns, dtype) in enumerate(itertools.product((2, 4, 5, 6), ("int16", "fp32"))):
        y = b.matmul(b.input(f"x{at}", "int8", (2, 8, 5)), b.input(f"y{at}", "int8", (2, 5, columns)))
        outputs.append(b.cast(b.rescale(y, scale=0.001), dtype))
    y = b.conv2d(b.input("x", "int8", (2, 1, 2, 1)), [[[[7], [0]]]], pad=(1, 0, 1, 0), input_zp=35)
    source = kernels_of(b.build(*outputs, b.cast(b.rescale(y, scale=2**-10, output_zp=-128), "int16")), machine)
    assert "packsswb.512" in source
    code = subprocess.check_output([sys.executable, "-c", COMPILE], input=pickle.dumps((source, machine)), timeout=60)
    assert code.startswith(b"\x7fELF")


# All that the linker must find in the process, besides CPython's functions.
C_FUNCTIONS = {"memcmp", "memcpy", "memset", "floorf", "ceilf", "rintf", "__chkstk", system.YIELD_FUNCTION}
SYSTEMS = {
    "windows": ("x86_64-pc-windows-msvc-elf", "avx2", b"\x7fELF"),
    "windows-avx512": ("x86_64-pc-windows-msvc-elf", "avx512-vnni", b"\x7fELF"),
    "macos-x86": ("x86_64-apple-darwin23.0.0", "avx2", b"\xcf\xfa\xed\xfe"),
    "macos-arm": ("arm64-apple-darwin23.0.0", "arm-dotprod", b"\xcf\xfa\xed\xfe"),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_each_systems_code_can_be_linked_and_keeps_its_calling_convention(case, name):
    triple, cpu, magic = SYSTEMS[name]
    machine = dataclasses.replace(MACHINES[cpu][0], triple=triple)
    # llvmlite has an assembler only for its own CPU, so the driver goes without its one instruction of assembly.
    source = kernels_of(case[0], machine) + driver_source(machine).replace('"yield"', '""')
    assembly = target_machine(machine).emit_assembly(parse(source, machine))
    assert target_machine(machine).emit_object(parse(source, machine)).startswith(magic)
    if "macos" in name:
        assert "\n_start:" in assembly and "_PyThread_acquire_lock" in assembly
        for target in re.findall(r"\t(?:callq|jmp|bl?)\t(_\w+)", assembly):
            assert f"\n{target}:" in assembly and f".globl\t{target}\n" not in assembly, "a direct call may not reach"
        return
    assert {
        each for each in re.findall(r"\tcallq\t(\w+)", assembly) if f"\n{each}:" not in assembly and each[:2] != "Py"
    } <= C_FUNCTIONS
    kernels = re.findall(r"^kernel_\w+:.*?^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL)
    assert any("zmm15" in kernel or "ymm15" in kernel for kernel in kernels)
    for kernel, number in itertools.product(kernels, range(6, 16)):
        first_use = re.search(rf".*mm{number}\b.*", kernel)
        assert not first_use or re.match(rf"\tvmov(aps|ups|dqa|dqu)\t%xmm{number}, -?\d*\(%r[sb]p\)", first_use[0])


def test_a_frame_of_many_pages_is_probed_where_the_system_needs_it():
    source = """define i32 @deep(i32 %x) {
      %frame = alloca [100000 x i8]
      store volatile i32 %x, ptr %frame
      %y = load volatile i32, ptr %frame
      ret i32 %y
    }"""
    library = Library([object_code(source, machine := Machine.host(), target_machine(machine))])
    with ThreadPoolExecutor(1) as fresh_stack:
        assert fresh_stack.submit(ctypes.CFUNCTYPE(ctypes.c_int)(library.address("deep")), 7).result() == 7


AS_ON_A_MAC = """
import ctypes, re, llvmlite.binding as llvm, numpy as np, tosa_core
llvm.get_process_triple = lambda: "x86_64-apple-darwin23.0.0"
from tosa_jit_backend.runtime.driver import Machine, driver_source
for name in re.findall(r"declare .*@(\\w+)\\(", driver_source(Machine.host())):
    llvm.add_symbol(f"_{name}", ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value)
b, x = tosa_core.Builder(), np.random.default_rng(0).integers(-9, 9, (1, 32, 32, 64)).astype(np.float32)
graph = b.build(b.tanh(b.conv2d(b.input("x", "fp32", x.shape), np.full((64, 3, 3, 64), 2**-8), pad=1), name="y"))
model = tosa_core.compile(graph, "jit", threads=2)
for _ in range(2):
    np.testing.assert_allclose(model.run(x)["y"], tosa_core.run(graph, x, "numpy")["y"], atol=1e-5)
"""


@pytest.mark.skipif(not Machine.host().triple.startswith("x86_64-unknown-linux"), reason="it needs x86-64 Linux")
def test_mach_o_objects_link_and_run(tmp_path):
    """An Intel Mac has Linux's calling convention, and LLVM's linker takes its objects anywhere."""
    subprocess.run([sys.executable, "-c", AS_ON_A_MAC], env={**os.environ, "TOSA_CORE_CACHE": tmp_path}, check=True)
    assert all(b"__TEXT" in entry.read_bytes() for entry in tmp_path.rglob("*.kernel"))


@pytest.mark.parametrize("disabled", ["", "avx512", "avx,fma"])
def test_this_machine_is_exact_with_features_switched_off(case, disabled, monkeypatch):
    graph, inputs, expected = case
    monkeypatch.setenv("TOSA_CORE_CPU_DISABLE", disabled)
    np.testing.assert_equal(tosa_core.run(graph, inputs, backend=JitBackend(Machine.host())), expected)
