"""Shrinks a failing case for as long as it fails in the same way."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tosa_core import validation
from tosa_core.diffing import wording
from tosa_core.diffing.case import Case, Preparer, results_of
from tosa_core.errors import TosaError
from tosa_core.fuzzing.saved import load_case, save_case
from tosa_core.fuzzing.shrinking import fewer_operators, legal_part, more_zeros, plainer, smaller_shapes
from tosa_core.fuzzing.trials import Failure, Mode, Samples
from tosa_core.graph.text import some_of

# A crash or a hang costs a new process, and a hang its whole timeout too, so each counts as this many trials.
_COSTS = {"crash": 4, "hang": 20}
_CHECKS = 2  # shrinking keeps whatever failed once, which on an unsteady device may have been by chance
_OUTLINE = (fewer_operators, plainer)


class Reproducer(NamedTuple):
    case: Case
    failure: Failure
    mode: Mode = "diff"  # how it must be run to fail
    samples: Sequence[Case] = ()  # if no input fails alone, those that fail when they go through one model in turn
    exposed: Sequence[str] = ()  # it fails only while these tensors are outputs too
    unused: Sequence[str] = ()  # it fails only while nothing uses these results
    repeats: bool | None = True  # None if that was not checked

    @property
    def report(self) -> str:
        notes = [f"It fails {wording.only_with_outputs(self.exposed)}."] if self.exposed else []
        if self.unused:
            notes.append(f"It fails only when nothing uses {some_of(self.unused)}.")
        if self.repeats is None:
            notes.append("This case was not reduced or checked.")
        elif not self.repeats:
            notes.append("It did not fail when it was run again, so the fault may be intermittent.")
        elif self.samples:
            notes.append("No input fails alone. They fail when they go through one model in turn.")
        elif self.mode == "diff":
            notes.append("The outputs of one run are too little to show this fault: `diff` and `replay` do.")
        return "\n".join([self.failure.report, *notes])


class Reducer:
    """`fails(case, later inputs, mode)` runs a case. Shrinking stops after `trials`, or at the `deadline`."""

    def __init__(
        self, fails: Callable[[Case, Samples, Mode], Failure | None], trials: int = 200, deadline: float = math.inf
    ) -> None:
        self._fails, self._trials, self._deadline = fails, trials, deadline

    def outlined(self, cases: Sequence[Case], failure: Failure) -> Reproducer:
        """The fewest operators, which is enough to name the cause. `cases` are one graph with each of its inputs."""
        start = self._alone(cases, failure)
        return start if start.samples or not start.repeats else self._explained(self._shrunk(start, _OUTLINE))

    def finished(self, outline: Reproducer) -> Reproducer:
        """With the fewest elements and values too, and run again from its files."""
        if outline.samples or not outline.repeats:
            return outline
        small = self._explained(self._shrunk(outline, (smaller_shapes, more_zeros, *_OUTLINE)))
        return next(filter(self._fails_from_files, (small, outline)), outline._replace(repeats=False))

    def _alone(self, cases: Sequence[Case], failure: Failure) -> Reproducer:
        """A diff runs several graphs. This finds one that fails by itself, in a plain run if any does."""
        suspects = [failure.suspects] if failure.suspects else []
        exposed = [case.exposing(results_of(case.graph.operators)) for case in cases]
        modes: tuple[Mode, ...] = ("plain", "as written", "diff")
        for mode in modes:
            for case in (*suspects, *cases, *(exposed if mode != "diff" else ())):
                if found := self._like(Reproducer(case, failure, mode), standalone(legal_part(case))):
                    return found
        if not standalone(cases[0]):  # as when a block-scaled operand was widened for the backend
            return Reproducer(cases[0], failure, repeats=None)
        again = len(cases) > 1 and self._fails(cases[0], [case.inputs for case in cases[1:]], "diff")
        return Reproducer(cases[0], failure, samples=cases if len(cases) > 1 else (), repeats=bool(again))

    def _like(self, start: Reproducer, candidate: Case | None) -> Reproducer | None:
        failure = candidate and self._fails(candidate, (), start.mode)
        if candidate and failure and failure.is_like(start.failure):
            return Reproducer(candidate, failure, start.mode)
        return None

    def _shrunk(self, best: Reproducer, passes: Sequence[Callable[[Case], Iterator[Case]]]) -> Reproducer:
        """Takes the passes in turn, until none of them gains anything."""
        fruitless, turn = 0, 0
        while fruitless < len(passes):
            while smaller := self._first_like(best, passes[turn % len(passes)](best.case)):
                best, fruitless = smaller, 0
            fruitless, turn = fruitless + 1, turn + 1
        return best

    def _first_like(self, best: Reproducer, candidates: Iterator[Case]) -> Reproducer | None:
        legal = filter(None, map(standalone, candidates))
        while self._trials > 0 and time.time() < self._deadline and (candidate := next(legal, None)):
            found = self._like(best, candidate)
            self._trials -= _COSTS.get(best.failure.kind, 1) if found else 1
            # An operator that damages its result may also round it badly, which is another fault.
            if found and found.failure.is_rounding <= best.failure.is_rounding:
                return found
        return None

    def _explained(self, best: Reproducer) -> Reproducer:
        """With the outputs that the fault needs to have, or to lack. Such a fault can show in many operators."""
        best = self._with_exposed(best)
        graph = best.case.graph
        used = {*graph.outputs, *(tensor for operator in graph.operators for tensor in operator.inputs)}
        unused = [each for each in results_of(graph.operators) if each not in used]
        if unused and best.mode != "diff" and not self._like(best, standalone(best.case.exposing(unused))):
            return best._replace(unused=[each.name for each in unused])
        return best

    def _with_exposed(self, best: Reproducer) -> Reproducer:
        case, graph = best.case, best.case.graph
        read = {tensor for operator in graph.operators for tensor in operator.inputs}
        needed = [each for each in graph.outputs if each.name == best.failure.tensor]
        needed = needed or [each for each in graph.outputs if each not in read]
        if best.mode == "diff" or len(needed) == len(graph.outputs):
            return best
        exposed = [each.name for each in graph.outputs if each not in needed]
        return self._like(best, standalone(case.cut(graph.operators, needed, case.given))) or best._replace(
            exposed=exposed
        )

    def _fails_from_files(self, reproducer: Reproducer) -> bool:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            save_case(reproducer.case, path := Path(folder, "case.tosa"))
            graph, (inputs,) = load_case(path)
            case = Preparer(graph).case(inputs)
            return all(self._like(reproducer, case) for _ in range(1 if reproducer.failure.kind == "hang" else _CHECKS))


def standalone(case: Case) -> Case | None:
    """As a model of its own, marked with the least version that it needs; or None if it is illegal or empty."""
    try:
        graph = validation.specialize(case.graph)
        graph = replace(graph, name="main", version=validation.requirements(graph).version)
    except TosaError:
        return None
    return Case(graph, case.inputs) if graph.operators else None
