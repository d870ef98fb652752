"""Runs backends in child processes, so that one that crashes or hangs costs one case and no more."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tosa_core import system
from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case
from tosa_core.diffing.comparison import Differ
from tosa_core.errors import BackendError, TosaError
from tosa_core.fuzzing.trials import Failure, Mode, Names, Samples, Trial, trial_here

CASES_PER_PROCESS = 500  # compilers leak
START_SECONDS = 120


class Workers:
    """Long-lived processes, one for each thread that is in `ask` at the time.

    Each calls `start`, which must pickle, for the function that answers there. Kernels of random graphs are of no later
    use, so they stay out of the user's cache unless `cached`.
    """

    def __init__(self, start: Callable[[], Callable[..., Any]], timeout: float, cached: bool = False) -> None:
        self._start, self._timeout, self._cached = start, timeout, cached
        self._scratch = tempfile.TemporaryDirectory(prefix="tosa-core-fuzz-", ignore_cleanup_errors=True)
        self._idle: list[_Worker] = []
        self._live: set[_Worker] = set()
        self._lock, self._closed = threading.Lock(), False

    def ask(self, *arguments: Any, runs: int = 1) -> Any:
        """A child gets the timeout once for each of `runs`. It may be `Lost`."""
        worker = self._acquire()
        try:
            result = worker.ask(arguments, self._timeout * runs)
        except BaseException as error:
            self._release(worker, is_sound=isinstance(error, TosaError) and not isinstance(error, BackendError))
            raise
        self._release(worker, is_sound=True)
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._live:
                worker.stop()
        self._scratch.cleanup()

    def _acquire(self) -> _Worker:
        with self._lock:
            if self._closed:
                raise BackendError("the trials were stopped")
            if self._idle:
                return self._idle.pop()
            self._live.add(worker := _Worker(self._scratch.name, self._cached))
        try:
            worker.ask(self._start, START_SECONDS)
        except Lost as lost:
            raise BackendError(f"a process that loads the backends {lost}") from None
        return worker

    def _release(self, worker: _Worker, is_sound: bool) -> None:
        with self._lock:
            if is_sound and worker.cases < CASES_PER_PROCESS:
                self._idle.append(worker)
            else:
                self._live.discard(worker)
                worker.stop()


class TrialWorkers(Workers):
    def __init__(self, backends: Sequence[Names], options: Options, timeout: float) -> None:
        super().__init__(functools.partial(_with_backends_loaded, backends, options), timeout)
        self._backends, self._options = list(backends), options

    def trial(self, case: Case, backends: Sequence[Names] = (), later: Samples = (), mode: Mode = "diff") -> Trial:
        """The first failure among these backends, or among all. `later` inputs then go through the same models."""
        backends = backends or self._backends
        try:
            trial: Trial = self.ask(case, backends, self._options, later, mode, runs=1 + len(later))
        except Lost as lost:
            if len(backends) > 1:
                alone = (self.trial(case, [each], later, mode) for each in backends)
                if found := next((each for each in alone if each.failure), None):
                    return found
            names = tuple(dict.fromkeys(name for each in backends for name in each))
            return Trial(
                Failure(lost.kind, names, "" if lost.kind == "hang" else str(lost), f"{','.join(names)} {lost}")
            )
        return trial


class Lost(Exception):
    """The child died, or gave no answer in time."""

    def __init__(self, kind: Literal["crash", "hang"], message: str) -> None:
        super().__init__(message)
        self.kind = kind


class _Worker:
    """Not a multiprocessing.Process, which reruns the user's script and which Dask's workers may not start."""

    def __init__(self, scratch: str, cached: bool) -> None:
        environment = {
            **({} if cached else {"TOSA_CORE_CACHE": scratch}),
            **os.environ,
            "TMPDIR": scratch,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._child = system.ChildPython(f"from {__name__} import serve; serve()", environment)
        self.cases = 0

    def ask(self, message: Any, seconds: float) -> Any:
        self.cases += 1
        try:
            self._child.pipe.send(message)
            if not self._child.pipe.poll(seconds):
                raise Lost("hang", f"gave no result in {seconds:g} seconds")
            result, error = self._child.pipe.recv()
        except (EOFError, OSError):
            code = self._child.process.wait()
            raise Lost("crash", f"crashed: {system.crash_reason(code) or f'exit status {code}'}") from None
        if error:
            raise error
        return result

    def stop(self) -> None:
        self._child.kill()


def serve() -> None:
    """The first message is the `start` of `Workers`, and each later one has arguments for the function that it gave."""
    pipe, function = system.pipe_to_parent(), None
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            message = pipe.recv()
            answer: tuple[Any, Exception | None]
            try:
                if function is None:
                    function, answer = message(), (None, None)
                else:
                    answer = function(*message), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = None, error
            pipe.send(answer)


def _with_backends_loaded(backends: Sequence[Names], options: Options) -> Callable[..., Trial]:
    Differ(backends, options)
    return trial_here
