"""The CPU in place of a GPU: the same source and the same launches, with every memory access checked."""

from __future__ import annotations

import ctypes
import itertools
import shutil
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tosa_core import system
from tosa_core.host.aligned import aligned_zeros
from tosa_core.host.locks import no_fork
from tosa_core.ir import Buffer, Computation, stages_of
from tosa_core.plugin import Array, BackendError
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.code import Launch
from tosa_cupy_backend.cuda.plan import Plan
from tosa_cupy_backend.devices import emulator
from tosa_cupy_backend.devices.device import Device, LoadedPlan, Place, share_constants

UNWRITTEN = 0xA5  # device memory does not start as zeros
# Below this many evaluated nodes for each distinct kernel, optimising takes longer than it saves.
OPTIMIZED_WORK = 1 << 22
_turn = threading.Lock()  # the runtime has one set of fibers


def missing() -> str | None:
    if not system.IS_LINUX:
        return "it runs only on Linux"
    if shutil.which(emulator.COMPILER):
        return None
    return f"it compiles with {emulator.COMPILER}, which is not on PATH. Install it, as with `apt install g++`."


class EmulatedDevice(Device):
    identity, max_batch, timing_repeats, needs_self_test = "emulator", 8, 1, False

    def __init__(self, card: Card) -> None:
        self.card = card

    def load(self, plan: Plan) -> LoadedPlan:
        return EmulatedPlan(plan)


def _aligned_copy(data: Array) -> Array:
    memory = aligned_zeros(data.nbytes)
    memory[:] = data.view(np.uint8)
    return memory


class EmulatedPlan(LoadedPlan):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._memory = plan, aligned_zeros(plan.own_size)
        self._memory[:] = UNWRITTEN
        for offset, array in plan.own_contents():
            self._memory[offset : offset + array.nbytes] = array.view(np.uint8)
        self._constants = share_constants(plan, EmulatedDevice.identity, _aligned_copy)
        self._runtime = emulator.runtime()
        self._numbers = {source: number for number, source in enumerate(plan.sources())}
        stages = (stage for kernel in plan.launches for stage in stages_of(kernel))
        work = sum(stage.work * len(stage.nodes()) for stage in stages)
        self._library = emulator.build_kernels(plan.sources(), work > OPTIMIZED_WORK * len(self._numbers))

    def write(self, place: Place, arrays: Sequence[Any]) -> None:
        for target, array in zip(self._arrays(place), arrays, strict=True):
            target[...] = array

    def read(self, places: Sequence[Place], on_device: Collection[Place] = ()) -> list[list[Any]]:
        return [[array.copy() for array in self._arrays(place)] for place in places]

    def record(self, kernels: Sequence[Computation]) -> Callable[[], None]:
        launches = [self._bound(kernel) for kernel in kernels]

        def replay() -> None:
            for launch in launches:
                launch()

        return replay

    def seconds(self, work: Callable[[], None]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def _arrays(self, place: Place) -> list[Array]:
        return place.arrays(self._memory[self._plan.offsets[place.buffer] :])

    def _bound(self, kernel: Computation) -> Callable[[], None]:
        plan, base = self._plan, self._memory.ctypes.data
        launch = plan.launches[kernel]
        entry = ctypes.cast(self._library.functions[f"kernel{self._numbers[launch.source]}"], ctypes.c_void_p)
        shared = {buffer: constant.memory.ctypes.data for buffer, constant in self._constants.items()}
        values = np.array(plan.arguments(kernel, base, shared), np.uint64)
        written = {pointer.buffer for pointer, writes in launch.pointers.items() if writes} | {plan.failure}
        starts = {b: plan.address(b, base, shared) for b in (*(each.buffer for each in launch.pointers), plan.failure)}
        read = {node.view.buffer for stage in stages_of(kernel) for node in stage.reads() if node.view}
        sizes = len(starts), launch.blocks, launch.threads, launch.shared_bytes

        if launch.shared_bytes > plan.card.shared_bytes:
            raise _fault(launch, f"it needs more shared memory than {plan.card.arch} has")
        if _overlap(starts):
            raise _fault(launch, "two of its buffers share memory")
        start = self._runtime.functions.launch

        def run() -> None:
            # These are `Users` and `Region` of emulator/memory.cpp.
            users = {b: np.zeros((b.nbytes, 2), np.int32) for b in read & written if launch.blocks > 1}
            rows = [(at, b.nbytes, b in written, users[b].ctypes.data if b in users else 0) for b, at in starts.items()]
            regions = np.array(rows, np.uint64)
            with no_fork(), _turn:
                fault = start(entry, values.ctypes.data, regions.ctypes.data, *sizes, launch.cooperates)
            if fault:
                raise _fault(launch, fault.decode())

        return run


def _overlap(starts: Mapping[Buffer, int]) -> bool:
    spans = sorted((start, start + buffer.nbytes) for buffer, start in starts.items() if buffer.nbytes)
    return any(start < end for (_, end), (start, _) in itertools.pairwise(spans))


def _fault(launch: Launch, what: str) -> BackendError:
    return BackendError(f"the emulator found a fault in the kernel for {launch.label}: {what}")
