"""Compiles jit's aarch64 plans here, where LLVM is fast, and links and runs them in an Arm Python under qemu.

ARM_PYTHON is the command that starts that Python, and QEMU_CPU, which qemu reads too, is the CPU.
"""

import atexit
import functools
import itertools
import os
import shlex
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe

from llvmlite import binding

import tosa_jit_backend
from tosa_core.contract.backend import StatefulExecutable
from tosa_core.plugin import BackendError
from tosa_jit_backend.runtime.plan import copy_with_slack

FEATURES = {"neoverse-n1": {"neon", "dotprod"}, "cortex-a72": {"neon"}, "max": {"neon", "dotprod", "i8mm"}}
_numbers, _collected, _turn = itertools.count(), [], threading.Lock()


def install():
    cpu = os.environ["QEMU_CPU"]
    machine = tosa_jit_backend.Machine(
        "aarch64-unknown-linux-gnu", cpu.replace("max", "neoverse-v1"), frozenset(FEATURES[cpu])
    )
    tosa_jit_backend.Machine.host = staticmethod(lambda: machine)
    tosa_jit_backend.JitExecutable = RemoteExecutable
    # llvmlite has an assembler only for its own CPU. The intrinsic is the same instruction.
    parse, spin_hint = binding.parse_assembly, ('asm sideeffect "yield", ""()', "@llvm.aarch64.hint(i32 1)")
    binding.parse_assembly = lambda source, *context: parse(source.replace(*spin_hint), *context)


class RemoteExecutable(StatefulExecutable):
    def __init__(self, *arguments):
        self._number = next(_numbers)
        _ask(self._number, "load", arguments)

    def run(self, inputs):
        return _ask(self._number, "run", [inputs])

    def profile(self, inputs):
        return _ask(self._number, "profile", [inputs])

    def commit(self):
        _ask(self._number, "commit", [])

    def rollback(self):
        _ask(self._number, "rollback", [])

    def read_state(self, index):
        return _ask(self._number, "read_state", [index])

    def write_state(self, index, array):
        _ask(self._number, "write_state", [index, array])

    def fast_paths(self):
        return _ask(self._number, "fast_paths", [])

    def __del__(self):
        _collected.append(self._number)


@functools.cache
def _start():
    pipe, far_end = Pipe()
    with far_end:
        command = [*shlex.split(os.environ["ARM_PYTHON"]), "-P", __file__, str(far_end.fileno())]
        process = subprocess.Popen(command, pass_fds=[far_end.fileno()])
    atexit.register(lambda: (pipe.close(), process.wait()))
    return pipe, process


def _ask(*request):
    with _turn:
        pipe, process = _start()
        try:
            pipe.send((*request, [_collected.pop() for _ in range(len(_collected))]))
            answer = pipe.recv()
        except (EOFError, OSError):
            _start.cache_clear()
            raise BackendError(f"the Arm process ended with status {process.wait()}") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve(pipe):
    executables = {}

    def answer(number, method, arguments):
        if method != "load":
            return getattr(executables[number], method)(*arguments)
        plan, *others = arguments
        # Pickling loses a constant's alignment, and the bytes after it that kernels may read.
        plan = plan._replace(constants=list(map(copy_with_slack, plan.constants)))
        executables[number] = tosa_jit_backend.JitExecutable(plan, *others)
        return None

    while True:
        try:
            *request, collected = pipe.recv()
        except EOFError:
            return
        for number in collected:
            executables.pop(number, None)
        try:
            pipe.send(answer(*request))
        except Exception as error:
            pipe.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
