"""Diffs one graph after another, here or on a Dask cluster, and reduces the first failure of each cause."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case, Preparer
from tosa_core.errors import BackendError, TosaError, UnpredictableError
from tosa_core.fuzzing.aim import Aim
from tosa_core.fuzzing.causes import KnownCauses, cause_of, stated_cause
from tosa_core.fuzzing.generator import random_samples
from tosa_core.fuzzing.goals import Goal, goals_of
from tosa_core.fuzzing.reduction import Reducer, Reproducer, standalone
from tosa_core.fuzzing.saved import load_case
from tosa_core.fuzzing.trials import Failure, Mode, Names
from tosa_core.fuzzing.workers import TrialWorkers
from tosa_core.graph import Graph
from tosa_core.graph.dtypes import Array

Subject = int | Path  # a seed, or a saved case
_OUTCOMES_AHEAD = 64  # for each thread, so that a long reduction on one does not leave the others idle
_WAIT_SECONDS = 0.05  # on Windows, Ctrl-C is seen only between waits


@dataclass(frozen=True)
class Campaign:
    backends: tuple[Names, ...]
    timeout: float = 60
    max_steps: int = 8
    floats: bool = True
    trials: int = 200  # for each stage of a reduction
    threads: int = 1
    size: str = "small"
    fast_paths: tuple[tuple[str, bool], ...] = ()
    aim: Aim = field(default_factory=Aim)
    known: KnownCauses = field(default_factory=KnownCauses)
    deadline: float = math.inf  # after which no graph is started, and no reduction goes on
    keeps: bool = False  # whether an outcome has its case
    looks_inside: bool = True  # even if the outputs of a plain run are right

    def workers(self) -> TrialWorkers:
        """Random graphs have every kind of operator, so those that a backend refuses go to numpy, and are counted."""
        backends = [tuple(dict.fromkeys((*names, "numpy"))) for names in self.backends]
        return TrialWorkers(
            backends, Options(threads=self.threads, fast_paths=dict(self.fast_paths), verify=True), self.timeout
        )


class Outcome(NamedTuple):
    subject: Subject
    covered: Sequence[Goal] = ()  # by the operators that every backend took
    refused: Sequence[str] = ()  # a backend's name for each operator that it refused
    ran: Sequence[str] = ()  # a backend's name for each operator that it ran
    fast_paths: frozenset[str] = frozenset()  # those that a backend under test took
    failure: Failure | None = None
    cause: str = ""
    cases: Sequence[Case] = ()  # the graph that failed, with each of its inputs
    whole: Sequence[Case] = ()  # the same, with its variables and block-scaled tensors
    reproducer: Reproducer | None = None
    is_first: bool = False  # of a cause that is not known, to fail again; only then is it fully reduced
    undefined: str | None = None  # why the graph had no right answer
    unreadable: str | None = None
    kept: Case | None = None
    seconds: float = 0


Task = Callable[[Campaign, TrialWorkers, Any], Outcome]
Submit = Callable[[Task, Any], Future[Outcome]]


def run_campaign(
    campaign: Campaign, subjects: Iterable[Subject], jobs: int = 1, client: Any = None
) -> Generator[Outcome, None, None]:
    """The outcome for each subject, in order. `client` is a Dask distributed Client whose workers do the work."""
    with contextlib.ExitStack() as stack:
        if client is None:
            threads = ThreadPoolExecutor(jobs)
            stack.callback(threads.shutdown, cancel_futures=True)
            workers = stack.enter_context(contextlib.closing(campaign.workers()))
            yield from _in_order(campaign, subjects, jobs, lambda task, on: threads.submit(task, campaign, workers, on))
        else:
            submit = functools.partial(client.submit, _on_cluster, campaign, pure=False)
            yield from _in_order(campaign, subjects, 2 * max(sum(client.nthreads().values()), 1), submit)


def _in_order(campaign: Campaign, subjects: Iterable[Subject], jobs: int, submit: Submit) -> Iterator[Outcome]:
    """Which failure is the first of its cause is settled here, so that it does not depend on the jobs' timing."""
    waiting, causes = iter(subjects), dict[str, str]()  # from the cause as first named to the cause once reduced
    pending: collections.deque[Future[Outcome]] = collections.deque()

    def result_of_first() -> Outcome | None:
        """Keeps the jobs busy until the first is done."""
        while not (pending and pending[0].done()):
            running = [future for future in pending if not future.done()]
            has_room = len(running) < jobs and len(pending) < _OUTCOMES_AHEAD * jobs and time.time() < campaign.deadline
            if has_room and (subject := next(waiting, None)) is not None:
                pending.append(submit(_outcome, subject))
            elif not pending:
                return None
            else:
                with contextlib.suppress(TimeoutError):
                    pending[0].exception(timeout=_WAIT_SECONDS)
        return pending.popleft().result()

    while outcome := result_of_first():
        if not outcome.failure or isinstance(outcome.subject, Path) or campaign.known.matching(outcome.cause):
            yield outcome
        elif outcome.cause in (*causes, *causes.values()):
            yield outcome._replace(cause=causes.get(outcome.cause, outcome.cause))
        else:
            pending.appendleft(submit(_finished, outcome))
            try:
                small = result_of_first() or outcome
            except KeyboardInterrupt:  # it is saved as it is
                yield outcome._replace(reproducer=_unreduced(outcome), is_first=True)
                raise
            if small.reproducer and small.reproducer.repeats is False:
                yield small  # nothing is saved, so the next failure of this cause has its turn
                continue
            is_new, causes[outcome.cause] = small.cause not in causes.values(), small.cause
            yield small._replace(is_first=is_new and not campaign.known.matching(small.cause))


_cluster_workers = functools.lru_cache(1)(Campaign.workers)


def _on_cluster(campaign: Campaign, task: Task, argument: Any) -> Outcome:
    return task(campaign, _cluster_workers(campaign), argument)


def _outcome(campaign: Campaign, workers: TrialWorkers, subject: Subject) -> Outcome:
    start = time.perf_counter()
    if isinstance(subject, int):
        graph, samples = random_samples(subject, campaign.max_steps, campaign.floats, campaign.size, campaign.aim)
        outcome = _tried(campaign, workers, subject, graph, samples)
    else:
        try:
            outcome = _tried(campaign, workers, subject, *load_case(subject))
        except BackendError:
            raise
        except UnpredictableError as error:
            outcome = Outcome(subject, undefined=str(error))
        except TosaError as error:
            outcome = Outcome(subject, unreadable=str(error))
    return outcome._replace(seconds=time.perf_counter() - start)


def _tried(
    campaign: Campaign, workers: TrialWorkers, subject: Subject, graph: Graph, samples: list[dict[str, Array]]
) -> Outcome:
    cases = list(map(Preparer(graph).case, samples))
    whole = [Case(graph, case.inputs[: len(graph.inputs)]) for case in cases]
    later = [case.inputs for case in cases[1:]]
    mode: Mode = "diff" if isinstance(subject, int) else "every tensor"
    trial = workers.trial(cases[0], (), later, mode if campaign.looks_inside else "plain")
    if not campaign.looks_inside and trial.failure and trial.failure.kind == "wrong":
        trial = trial._replace(failure=workers.trial(cases[0], (), later, mode).failure or trial.failure)
    outcome = Outcome(subject, kept=whole[0] if campaign.keeps else None)
    if trial.undefined:
        return outcome._replace(undefined=str(trial.undefined))
    skipped = {name for _, name in trial.refused}
    outcome = outcome._replace(
        covered=[goal for each in graph.all_operators() if each.name not in skipped for goal in goals_of(each)],
        refused=[backend for backend, _ in trial.refused],
        ran=[backend for backend, _ in trial.ran],
        fast_paths=trial.fast_paths,
    )
    if failure := trial.failure:
        outcome = outcome._replace(failure=failure, cause=stated_cause(failure) or "", cases=cases, whole=whole)
        if outcome.cause:
            return outcome
        reproducer = _reducer(campaign, workers, failure).outlined(cases, failure)
    elif graph.variables and (failure := workers.trial(whole[0], (), [each.inputs for each in whole[1:]], "state")[0]):
        reproducer = Reproducer(whole[0], failure, "state", whole)
    elif isinstance(subject, Path) and trial.refused and not trial.ran:
        return outcome._replace(undefined=f"{outcome.refused[0]} refuses all its operators")
    else:
        return outcome
    return outcome._replace(failure=failure, cause=cause_of(reproducer), whole=whole, reproducer=reproducer)


def _finished(campaign: Campaign, workers: TrialWorkers, outcome: Outcome) -> Outcome:
    assert outcome.failure
    reducer = _reducer(campaign, workers, outcome.failure)
    small = reducer.finished(outcome.reproducer or reducer.outlined(outcome.cases, outcome.failure))
    return outcome._replace(cause=cause_of(small), reproducer=_unreduced(outcome) if small.repeats is None else small)


def _unreduced(outcome: Outcome) -> Reproducer:
    """By preference a graph that was seen to fail, since the whole one may pass in a plain run."""
    assert outcome.failure
    if outcome.reproducer and outcome.reproducer.repeats:
        return outcome.reproducer
    if suspects := outcome.failure.suspects and standalone(outcome.failure.suspects):
        return Reproducer(suspects, outcome.failure, repeats=None)
    return Reproducer(outcome.whole[0], outcome.failure, samples=outcome.whole, repeats=None)


def _reducer(campaign: Campaign, workers: TrialWorkers, failure: Failure) -> Reducer:
    return Reducer(
        lambda case, later, mode: workers.trial(case, [failure.backend], later, mode).failure,
        campaign.trials,
        campaign.deadline,
    )
