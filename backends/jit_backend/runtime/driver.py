"""The native loop that runs a program's steps, and the threads that help it. `driver.ll` is its other half."""

from __future__ import annotations

import ctypes
import functools
import threading
from pathlib import Path

from tosa_core import system
from tosa_core.host.aligned import aligned_zeros
from tosa_jit_backend.llvm.binding import Library
from tosa_jit_backend.runtime.structures import CACHE_LINES, Pool, Queue, filled_in
from tosa_jit_backend.target import Machine

# The driver pauses after this many multiply-adds, a fraction of a second, so that Ctrl-C is seen.
BUDGET = 1 << 34
# Workers spin for about a third of a millisecond after a run, in case another follows, and then sleep.
SPINS_BEFORE_SLEEP = 10_000
# So many calls of each period, after the first so many, are timed: half with threads and half without. A half must
# outlast the waking of a worker.
TRIAL_CALLS, TRIAL_PERIOD = 32, 1024
ARM_CLOCK = '@llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})'  # its cycle counter is the kernel's alone

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


def driver_source(machine: Machine) -> str:
    source = "".join(
        Path(__file__).with_name(name).read_text("utf-8")
        for name in ("pool.ll", "driver.ll", "shortcut.ll", "samples.ll")
    )
    return filled_in(
        source,
        SPIN_HINT="pause" if machine.is_x86 else "yield",
        YIELD_FUNCTION=system.YIELD_FUNCTION,
        CLOCK="@llvm.readcyclecounter()" if machine.is_x86 else ARM_CLOCK,
        TRIAL_CALLS=TRIAL_CALLS,
        TRIAL_PERIOD=TRIAL_PERIOD,
        TRIAL_LEAD=TRIAL_PERIOD - TRIAL_CALLS,
    )


class Driver:
    """`driver_source`, compiled. `start` and `resume` take a reference to a Run, and return an Outcome."""

    def __init__(self, code: bytes) -> None:
        self.library = library = Library([code])
        # With no argument types to check, ctypes makes a call in half the time.
        self.start, self.resume = (ctypes.CFUNCTYPE(ctypes.c_int)(library.address(n)) for n in ("start", "resume"))
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(library.address("work"))


@functools.cache
def driver(code: bytes) -> Driver:
    """Every plan brings the same code, so they share one, and its threads."""
    return Driver(code)


class Workers:
    """Threads that stay in native code. They serve one run at a time, and any other goes on alone."""

    def __init__(self, native: Driver, threads: int) -> None:
        self._memory = aligned_zeros((1 + threads) * CACHE_LINES)
        self.address = self._memory.ctypes.data
        Pool.from_address(self.address).threads = threads
        self.queues = [Queue.from_address(self.address + (1 + number) * CACHE_LINES) for number in range(threads)]
        for number, queue in enumerate(self.queues[1:], 1):
            queue.alarm = _new_lock()
            _acquire(queue.alarm, True)
            threading.Thread(target=self._serve, args=(native, number), name="tosa-core jit", daemon=True).start()

    def _serve(self, native: Driver, number: int) -> None:
        native.work(self.address, number, SPINS_BEFORE_SLEEP)


@functools.cache
def workers(native: Driver, threads: int) -> Workers:
    return Workers(native, threads)


system.at_fork(after_in_child=workers.cache_clear)  # a child has none of the threads
