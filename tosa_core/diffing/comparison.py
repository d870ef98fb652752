"""`tosa_core.diff`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from tosa_core.api import GraphSource, as_graph, checked_options
from tosa_core.arrays.images import ImageFormat
from tosa_core.arrays.quantization import Scales, with_scales
from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case, Preparer, Values, needed_for, results_of
from tosa_core.diffing.dumps import Dump, DumpSource, read_dump
from tosa_core.diffing.float64 import Custom
from tosa_core.diffing.judging import Judge, drift
from tosa_core.diffing.large_graphs import search_in_stages
from tosa_core.diffing.report import Report, Source
from tosa_core.diffing.runner import Runner, refusal_under_test
from tosa_core.diffing.search import Search
from tosa_core.diffing.stages import is_large, streamed
from tosa_core.diffing.verdicts import Verdict
from tosa_core.errors import InputError
from tosa_core.graph import Graph, Tensor
from tosa_core.runtime import registry
from tosa_core.runtime.selection import BackendChoice, select_backends


def default_backends(with_dump: bool) -> list[str]:
    return [] if with_dump else ["numpy", "jit"]


class Differ:
    """Compares backends on one case after another, and compiles a graph that comes again only once."""

    def __init__(
        self,
        backends: Sequence[BackendChoice],
        options: Options,
        custom: Custom = None,
        every_tensor: bool = False,
        tolerance: int = 0,
    ) -> None:
        if not isinstance(tolerance, int) or tolerance < 0:
            raise InputError(f"tolerance must be a whole number of steps, 0 or more, not {tolerance!r}")
        choices: Sequence[Any] = backends if isinstance(backends, list | tuple) else [backends]
        lists = dict.fromkeys(tuple(select_backends(each, Graph([], [], []), once=False)) for each in choices)
        self.runners = [Runner(list(each), options, custom) for each in lists]
        for backend in (backend for each in lists for backend in each):
            registry.require_available(backend)
        self._baseline = Runner([registry.find_backend("numpy")], options, custom)
        self._every_tensor, self._tolerance = every_tensor, tolerance

    def compare(self, case: Case, against: DumpSource | None = None, names: DumpSource | None = None) -> Report:
        if not self.runners and against is None:
            raise InputError("nothing to compare: name a backend, or give a dump")
        if names is not None and against is None:
            raise InputError("a map of names is for a dump")
        with contextlib.ExitStack() as files:
            return self._compared(case, None if against is None else read_dump(against, case.graph, names, files))

    def _compared(self, case: Case, dump: Dump | None) -> Report:
        self._baseline.ran.clear()
        held = _held(case.graph, dump.tensors if dump else {})
        baseline = case.given | self._baseline.run(case.exposing(held), False)
        sources = [self._tested(runner, case, baseline) for runner in self.runners]
        if dump:
            judge = Judge(case, baseline, self._baseline, dumped=True, tolerance=self._tolerance)
            verdicts = judge.verdicts(dump.tensors)
            for verdict in verdicts:
                verdict.source = dump.name
            if is_large(case.graph) and any(each.error or each.status != "right" for each in verdicts):
                self._measure_drift(case, dump.tensors, verdicts)
            covered = Graph([], [], needed_for(dump.tensors, case.graph.operators))
            sources.append(Source(dump.name, verdicts, {dump.name: len(list(covered.all_operators()))}))
        return Report(case.graph, sources, dump.unmatched if dump else [])

    def _measure_drift(self, case: Case, dumped: Values, verdicts: list[Verdict]) -> None:
        """With another run of the baseline, whose tensors are too large to have been kept."""
        by_name = {verdict.tensor: verdict for verdict in verdicts}
        computed = [tensor for tensor in results_of(case.graph.operators) if tensor in dumped]
        for tensor, usual in streamed(case, computed, lambda stage: self._baseline.apart().run(stage, False)):
            by_name[tensor.name].drift = drift(dumped[tensor], usual, tensor)

    def _tested(self, runner: Runner, case: Case, baseline: Values) -> Source:
        runner.require_fair(case.graph)
        runner.ran.clear()
        if is_large(case.graph):
            verdicts = search_in_stages(case, baseline, runner, self._baseline, self._search, self._every_tensor)
        else:
            verdicts = self._search(runner, case, baseline)
        ran, device = runner.counts(), runner.backends[0]
        refused = [] if ran[device.name] else [operator for operator in runner.ran if operator.kind != "CUSTOM"]
        reasons = (f"{each}: {reason}" for each in refused if (reason := refusal_under_test(device, each)) is not None)
        return Source(runner.name, verdicts, ran, next(reasons, None))

    def _search(self, runner: Runner, case: Case, baseline: Values) -> list[Verdict]:
        return Search(runner, self._baseline, self._every_tensor, self._tolerance).verdicts(case, baseline)


def _held(graph: Graph, dumped: Values) -> list[Tensor]:
    """The baseline's tensors to keep: of a large graph, only those that judging a dump cannot work out for itself."""
    if not is_large(graph):
        return results_of(graph.operators)
    return results_of(each for each in graph.operators if dumped and (each.subgraphs or each.kind == "CUSTOM"))


def diff(
    graph: GraphSource,
    inputs: Any = None,
    backends: Sequence[BackendChoice] | None = None,
    *,
    against: DumpSource | None = None,
    names: DumpSource | None = None,
    every_tensor: bool = False,
    tolerance: int = 0,
    level: str = "none",
    custom: Custom = None,
    function: str | None = None,
    as_float: bool = False,
    scales: Scales | None = None,
    images: ImageFormat | None = None,
    **options: Any,
) -> Report:
    """Holds each backend, and a dump if one is given, to the specification, and finds the first tensor that is wrong.

    Each of `backends` is what `backend=` takes. `against` is an .npz, a folder or arrays by name, and `names` maps its
    names, layouts and types to the graph's. `as_float`, `scales` and `images` are as in `compile`, for the inputs
    alone. An integer may be `tolerance` steps from its value. `options` are the fields of `Options`.
    """
    graph = with_scales(as_graph(graph, function), scales)
    case = Preparer(graph, level, as_float, images).case(inputs)
    chosen = backends if backends is not None else default_backends(against is not None)
    return Differ(chosen, checked_options(**options), custom, every_tensor, tolerance).compare(case, against, names)
