"""One run of a case on some backends, with how it failed, if it did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case
from tosa_core.diffing.comparison import Differ
from tosa_core.diffing.report import Report, Source
from tosa_core.diffing.runner import Runner, refusal_under_test
from tosa_core.diffing.search import Search
from tosa_core.errors import BackendFailed, LimitError, TosaError, UnpredictableError, ValidationError
from tosa_core.fuzzing.messages import signature_of
from tosa_core.fuzzing.state import wrong_state
from tosa_core.graph.dtypes import Array
from tosa_core.runtime import registry
from tosa_core.runtime.selection import BackendChoice

Names = tuple[str, ...]  # a backend and its fallbacks
Samples = Sequence[list[Array]]
# "plain" is one run whose outputs are judged, and "as written" the same with optimize=False. "every tensor" is a diff
# that always looks inside. In "state" the case's graph still has its variables, which carry on from sample to sample.
Mode = Literal["diff", "every tensor", "plain", "as written", "state"]


class Failure(NamedTuple):
    kind: Literal["wrong", "error", "crash", "hang"]
    backend: Names
    signature: str  # the kind of the first wrong operator, or what stays the same in the message as a graph shrinks
    report: str
    suspects: Case | None = None
    tensor: str | None = None  # the first wrong one
    needs_outputs: bool = False  # whether the diff has shown that it needs other tensors to be outputs too
    is_rounding: bool = False  # whether the first wrong tensor is wrong only as rounding can be

    def is_like(self, other: Failure) -> bool:
        return self[:3] == other[:3]


class Trial(NamedTuple):
    failure: Failure | None = None
    undefined: TosaError | None = None  # why the case has no right answer
    refused: frozenset[tuple[str, str]] = frozenset()  # a backend's name, and an operator's
    ran: frozenset[tuple[str, str]] = frozenset()  # likewise, for those that a backend under test did run
    fast_paths: frozenset[str] = frozenset()


def trial_here(
    case: Case, backends: Sequence[BackendChoice], options: Options, later: Samples = (), mode: Mode = "diff"
) -> Trial:
    """The first failure among the backends, in this process."""
    trial, operators = Trial(), list(case.graph.all_operators())
    for choice in backends:
        differ = Differ([choice], options, every_tensor=mode == "every tensor")
        (runner,) = differ.runners
        names = tuple(backend.name for backend in runner.backends)
        try:
            if mode == "state":
                if words := wrong_state(case.graph, [case.inputs, *later], runner.backends, options):
                    return Trial(Failure("wrong", names, "variables", words))
                continue
            refused = {(names[0], each.name) for each in operators if refusal_under_test(runner.backends[0], each)}
            trial = trial._replace(refused=trial.refused | refused)
            for each in (Case(case.graph, inputs) for inputs in (case.inputs, *later)):
                is_plain = mode in ("plain", "as written")
                report = _plain_run(each, runner, mode == "plain") if is_plain else differ.compare(each)
                ran = {(name, operator.name) for operator, name in runner.ran.items() if name == names[0]}
                trial = trial._replace(ran=trial.ran | ran, fast_paths=trial.fast_paths | runner.fast_paths)
                if first := report.first:
                    details = first.case, first.tensor, bool(first.exposed), first.rounding
                    failure = Failure("wrong", names, first.operator, str(report), *details)
                    return trial._replace(failure=failure)
        except (UnpredictableError, ValidationError, LimitError) as error:
            return Trial(undefined=error)
        except Exception as error:
            text = str(error) if isinstance(error, TosaError) else repr(error)
            running = error.case if isinstance(error, BackendFailed) else None
            return trial._replace(failure=Failure("error", names, signature_of(error, case.graph), text, running))
    return trial


def _plain_run(case: Case, runner: Runner, optimize: bool) -> Report:
    baseline = Runner([registry.find_backend("numpy")], runner.options)
    finding = Search(runner, baseline).isolation(case.given | baseline.trace(case)).fault(case, optimize)
    verdicts = [replace(finding, source=runner.name)] if finding else []
    return Report(case.graph, [Source(runner.name, verdicts, runner.counts())], [])
