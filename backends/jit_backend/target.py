"""What the CPU can do: its vectors and its dot-product instructions."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from tosa_core.system import has_int8_matrices

NumpyType = np.dtype[Any]
U8, I8, I16, I32, F32, F64 = map(np.dtype, (np.uint8, np.int8, np.int16, np.int32, np.float32, np.float64))
BF16 = np.dtype(np.uint16)  # no integer dot has operands of this type
CACHE_LINE = 64  # bytes
GRANULE_BYTES = 16  # x86 and Arm interleave cheaply within so many


class DotInstruction(NamedTuple):
    """A matrix instruction: each lane of its sums gains the products of `group` neighbours in the depth."""

    left: NumpyType
    right: NumpyType
    group: int
    accumulator: str  # LLVM's name for a sum's type
    intrinsic: str | None = None  # None spells it out in portable instructions
    mnemonic: str | None = None  # for a loop in assembly, which takes the right operand first
    accumulates: bool = True  # False if it only multiplies, so that an addition and a spare register must follow
    takes_words: bool = False  # whether the intrinsic takes each group as one 32-bit lane
    rows: int = 1  # that its lanes are shared among, row after row
    parts: int = 1  # lanes for each sum. Each takes one of the group's products, and they are added up at the end.

    @property
    def sum_bytes(self) -> int:
        return 8 if self.accumulator == "double" else 4


def host_triple() -> str:
    """On Windows, objects are ELF with Windows' calling convention, since llvmlite's linker does not support COFF."""
    triple = str(binding.get_process_triple())
    return f"{triple}-elf" if "-windows-" in triple else triple


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: frozenset[str]
    absent: frozenset[str] = frozenset()  # the name implies features, which a virtual machine may have switched off

    @staticmethod
    def host() -> Machine:
        """This CPU, less the features whose names start with a word in TOSA_CORE_CPU_DISABLE."""
        disabled = tuple(os.environ.get("TOSA_CORE_CPU_DISABLE", "").replace(",", " ").split())
        known = dict(binding.get_host_cpu_features())
        show_config: Any = np.show_config  # older NumPy's stubs lack its argument
        simd = show_config("dicts").get("SIMD Extensions", {})
        if "ASIMDDP" in (*simd.get("baseline", ()), *simd.get("found", ())):  # LLVM does not look for Arm's sdot
            known["dotprod"] = True
        if has_int8_matrices():  # nor does NumPy for smmla
            known["i8mm"] = True
        features = frozenset(name for name, on in known.items() if on and not name.startswith(disabled))
        return Machine(host_triple(), binding.get_host_cpu_name(), features, frozenset(known) - features)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return (
            64
            if {"avx2", "avx512f", "avx512bw", "avx512vl"} <= self.features
            else 32
            if "avx2" in self.features
            else 16
        )

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_half(self) -> bool:
        return not self.is_x86 or {"avx", "f16c"} <= self.features

    @property
    def fuses_multiply_add(self) -> bool:
        return {"avx", "fma"} <= self.features if self.is_x86 else self.triple.startswith(("aarch64", "arm64"))

    @property
    def permutes_bytes(self) -> bool:
        return self.vector_bytes == 64 and "avx512vbmi" in self.features

    @property
    def compresses_bytes(self) -> bool:
        """Whether one instruction moves a vector's chosen bytes to its front."""
        return self.vector_bytes == 64 and "avx512vbmi2" in self.features

    def pack(self, name: str) -> str | None:
        """An intrinsic such as `packssdw`, which saturates two vectors into one, 128 bits at a time."""
        form = {16: "sse2.{}.128", 32: "avx2.{}", 64: "avx512.{}.512"}[self.vector_bytes]
        return f"llvm.x86.{form.format(name)}" if self.is_x86 else None

    @property
    def byte_sums(self) -> str | None:
        """The intrinsic that adds up each eight unsigned bytes of a vector."""
        name = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}[self.vector_bytes]
        return f"llvm.x86.{name}" if self.is_x86 else None

    def dots(self) -> list[DotInstruction]:
        """The best for 8-bit operands comes first."""
        bits = 8 * self.vector_bytes
        if "avx512vnni" in self.features if bits == 512 else bits == 256 and "avxvnni" in self.features:
            prefix = "" if bits == 512 else "{vex} "
            integers = [
                DotInstruction(
                    left, right, group, "i32", f"llvm.x86.avx512.{name}.{bits}", prefix + name, takes_words=True
                )
                for left, right, group, name in ((U8, I8, 4, "vpdpbusd"), (I16, I16, 2, "vpdpwssd"))
            ]
        elif self.is_x86:
            # Not pmaddubsw, which is faster but saturates its 16-bit sums.
            name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
            integers = [
                DotInstruction(
                    I16, I16, 2, "i32", f"llvm.x86.{name}", "vpmaddwd" if bits > 128 else None, accumulates=False
                )
            ]
        else:
            integers = [DotInstruction(I16, I16, 1, "i32")]
            if "dotprod" in self.features:
                integers.insert(0, DotInstruction(I8, I8, 4, "i32", "llvm.aarch64.neon.sdot.v4i32.v16i8"))
            if {"dotprod", "i8mm"} <= self.features:
                integers.insert(1, DotInstruction(I8, I8, 8, "i32", "llvm.aarch64.neon.smmla.v4i32.v16i8", rows=2))
        fused = "vfmadd231ps" if bits > 128 and self.fuses_multiply_add else None
        floats = [DotInstruction(F32, F32, 1, "float", None, fused), DotInstruction(F64, F64, 1, "double")]
        # On Intel's CPUs it is no faster than two multiply-adds.
        if bits == 512 and "avx512bf16" in self.features and self.cpu.startswith("znver"):
            floats.append(DotInstruction(BF16, BF16, 2, "float", "llvm.x86.avx512bf16.dpbf16ps.512", "vdpbf16ps"))
        return [*integers, *floats]

    def dot_for(self, left: NumpyType, right: NumpyType) -> DotInstruction | None:
        return next(iter(self.dots_for(left, right)), None)

    def dots_for(self, left: NumpyType, right: NumpyType) -> list[DotInstruction]:
        """The right operand is packed for them, and so can be widened. The first takes one row at a time."""
        return [dot for dot in self.dots() if dot.left == left and np.can_cast(right, dot.right)]

    def rate(self, dot: DotInstruction) -> float:
        """Roughly, its multiply-adds in a cycle."""
        return self.vector_bytes / 4 * dot.group * (2 if dot.accumulates else 1.4)
