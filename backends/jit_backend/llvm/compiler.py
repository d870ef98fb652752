"""From LLVM text to object files, on another core while Python writes the next kernels."""

from __future__ import annotations

import queue
import threading
from typing import TYPE_CHECKING

import llvmlite
import numpy as np

from tosa_codegen import cache
from tosa_jit_backend.llvm.binding import object_code, settings, target_machine
from tosa_jit_backend.target import Machine

if TYPE_CHECKING:
    from tosa_jit_backend.llvm.calls import Call

# Of text. A smaller batch costs more to set up, and a larger one leaves more to wait for at the end.
BATCH_BYTES = 60_000


class Compiler:
    """Compiles calls in batches. llvmlite allows one call into LLVM at a time, so one thread is all that helps.

    How batches are cut depends on the calls alone, so each can be cached. One may call into those before it.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        target = f"{machine.triple} {machine.cpu} {sorted(machine.features)}"
        self._key = f"{llvmlite.__version__} {settings(machine)} {target}"
        self._seen: set[str] = set()
        self._batch: dict[str, None] = {}
        self._objects: list[bytes] = []
        self._waiting: queue.SimpleQueue[tuple[int, str] | None] = queue.SimpleQueue()
        self._unsaved: dict[int, str] = {}  # the keys of new objects, by their places
        self._error: Exception | None = None
        # `concurrent.futures` would refuse work once the main thread has ended.
        self._thread = threading.Thread(target=self._serve, name="tosa-core LLVM")

    def __enter__(self) -> Compiler:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._error = self._error or RuntimeError("the compilation was given up")
        self._finish()

    def add(self, call: Call) -> None:
        if not self._seen.issuperset(call.source):
            for piece, declaration in call.source.items():
                if piece not in self._batch:
                    self._batch[declaration if piece in self._seen else piece] = None
                self._seen.add(piece)
            if sum(map(len, self._batch)) >= BATCH_BYTES:
                self.flush()

    def flush(self) -> None:
        if self._batch:
            source, self._batch = "\n".join(self._batch), {}
            self.add_object(source)

    def add_object(self, source: str) -> None:
        key, place = f"{self._key}\n{source}", len(self._objects)
        stored = cache.read(key)
        self._objects.append(b"" if stored is None else stored.tobytes())
        if stored is None:
            self._unsaved[place] = key
            self._waiting.put((place, source))

    def objects(self) -> list[bytes]:
        self.flush()
        self._finish()
        if self._error:
            raise self._error
        for place, key in self._unsaved.items():
            cache.write(key, [np.frombuffer(self._objects[place], np.uint8)])
        return self._objects

    def _finish(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _serve(self) -> None:
        target = None
        try:
            while (job := self._waiting.get()) and not self._error:
                target = target or target_machine(self._machine)
                self._objects[job[0]] = object_code(job[1], self._machine, target)
        except Exception as error:
            self._error = error
