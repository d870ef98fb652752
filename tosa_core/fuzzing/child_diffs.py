"""Diffs a model in a child process, so that a plugin's crash or hang is a finding, and not the end of this process."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from tosa_core import system
from tosa_core.diffing.case import Preparer
from tosa_core.diffing.comparison import Differ
from tosa_core.diffing.report import Report
from tosa_core.errors import BackendFailed
from tosa_core.fuzzing.workers import Lost, Workers

Compare = Callable[..., Report]  # takes the inputs, and perhaps a dump and its map


@contextlib.contextmanager
def comparing(make_differ: Callable[[], Differ], preparer: Preparer, timeout: float) -> Iterator[Compare]:
    """Trusted backends run here. A child keeps what it has compiled for the next inputs, and is replaced if it dies."""
    runners = make_differ().runners
    plugins = dict.fromkeys(each.name for runner in runners for each in runner.backends if not each.is_trusted)
    start = functools.partial(_comparer, make_differ, preparer)
    if not plugins:
        yield start()
        return

    def compare(*arguments: Any) -> Report:
        try:
            report: Report = workers.ask(*arguments)
        except Lost as lost:
            suspects = " or ".join(plugins)
            raise BackendFailed(f"{suspects} {lost}", suspects) from None
        except BackendFailed as error:
            error.case = None  # a copy of the whole model, which would be kept for each sample that fails
            raise
        return report

    with system.termination_as_interrupt(), contextlib.closing(Workers(start, timeout, cached=True)) as workers:
        yield compare


def _comparer(make_differ: Callable[[], Differ], preparer: Preparer) -> Compare:
    differ = make_differ()
    return lambda inputs, *dump: differ.compare(preparer.case(inputs), *dump)
