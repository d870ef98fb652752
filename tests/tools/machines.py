"""Other CPUs, and imitations of them: their tiles and packing, in instructions that any host has."""

import dataclasses

from tosa_jit_backend.target import Machine

HOST = Machine.host()
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = {"avx", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
MACHINES = {
    "avx512-vnni": (Machine(X86, "cascadelake", frozenset(AVX512 | {"avx512vnni"})), r"vpdpbusd.*zmm"),
    "avx512-vbmi": (Machine(X86, "icelake-server", frozenset(AVX512 | {"avx512vnni", "avx512vbmi"})), r"vperm[it]2b"),
    "avx512-bf16": (Machine(X86, "znver4", frozenset(AVX512 | {"avx512vnni", "avx512bf16"})), r"vdpbf16ps.*zmm"),
    "avx512": (Machine(X86, "skylake-avx512", frozenset(AVX512)), r"vpmaddwd.*zmm"),
    "avx-vnni": (Machine(X86, "alderlake", frozenset(AVX2 | {"avxvnni"})), r"vpdpbusd.*ymm"),
    "avx2": (Machine(X86, "haswell", frozenset(AVX2)), r"vpmaddwd.*ymm"),
    "sse2": (Machine(X86, "x86-64", frozenset({"sse", "sse2"})), r"pmaddwd.*xmm"),
    "arm-dotprod": (Machine(ARM, "neoverse-n1", frozenset({"neon", "dotprod"})), r"sdot"),
    "arm-i8mm": (Machine(ARM, "neoverse-v1", frozenset({"neon", "dotprod", "i8mm"})), r"smmla"),
    "arm": (Machine(ARM, "cortex-a72", frozenset({"neon"})), r"mla"),
}


@dataclasses.dataclass(frozen=True)
class Imitation(Machine):
    model: Machine = None
    vector_bytes = property(lambda self: self.model.vector_bytes)
    registers = property(lambda self: self.model.registers)
    byte_sums = None
    compresses_bytes = property(lambda self: not self.is_x86)  # the other way needs an x86 shuffle

    def pack(self, name):
        return None

    def dots(self):
        return [dot._replace(intrinsic=None, mnemonic=None) for dot in self.model.dots()]


def imitation(name):
    return Imitation(*dataclasses.astuple(Machine.host()), MACHINES[name][0])


def without(*prefixes):
    gone = frozenset(name for name in HOST.features if name.startswith(prefixes))
    return dataclasses.replace(HOST, features=HOST.features - gone, absent=HOST.absent | gone)


# This CPU, and what it is without each of its wider instruction sets.
WIDTHS = list(dict.fromkeys([HOST, without("avx512vbmi"), without("avx512"), without("avx512", "avxvnni")]))
