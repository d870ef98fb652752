"""LLVM's parser, targets and linker."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import binding

from tosa_core.host.locks import hold_during_fork
from tosa_jit_backend.target import Machine, host_triple

# llvmlite takes this lock for every call, its finalizers' too, and has no public name for it.
with contextlib.suppress(AttributeError):
    hold_during_fork(binding.ffi.lib._lock._lock)


def settings(machine: Machine) -> dict[str, Any]:
    """LLVM's linker makes stubs for far calls only in ELF objects, so Mach-O ones must reach any address themselves."""
    return {"opt": 2, "reloc": "pic", "codemodel": "large" if "-apple-" in machine.triple else "small"}


def target_machine(machine: Machine) -> Any:
    _initialize(machine.triple)
    features = [f"+{name}" for name in sorted(machine.features)] + [f"-{name}" for name in sorted(machine.absent)]
    target = binding.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, ",".join(features), **settings(machine))


@functools.cache
def _initialize(triple: str) -> None:
    if triple == host_triple():  # the other targets would add 10 MB
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()


def parse(source: str, machine: Machine, context: Any = None) -> Any:
    text = f'target triple = "{machine.triple}"\n{source}'
    module = binding.parse_assembly(text, context or binding.create_context())
    module.verify()
    return module


def object_code(source: str, machine: Machine, target: Any) -> bytes:
    # Left to the garbage collector, a module could be freed after its context, and crash.
    with binding.create_context() as context, parse(source, machine, context) as module:
        return bytes(target.emit_object(module))


class Library:
    """The functions of some objects, each of which may call the others. Addresses hold while this lives."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        machine = Machine(host_triple(), "", frozenset())
        # In the global context: the garbage collector could free a context of its own before the engine, and crash.
        empty = binding.parse_assembly(f'target triple = "{machine.triple}"')
        self._engine = binding.create_mcjit_compiler(empty, target_machine(machine))
        for code in objects:
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
