"""Runs cases on one backend."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tosa_core.contract.backend import Backend
from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case, Values, results_of, values_of
from tosa_core.diffing.float64 import Custom
from tosa_core.errors import BackendError, BackendFailed
from tosa_core.graph import Graph, Operator, Tensor
from tosa_core.graph.dtypes import Array
from tosa_core.passes.block_scaled import is_outside_tosa
from tosa_core.runtime.partitioned import PartitionedGraph

PROGRAMS_KEPT = 12


def refusal_under_test(backend: Backend, operator: Operator) -> str | None:
    """Its own reason not to run the operator, or else that no fault can be laid on it for one that is not TOSA."""
    if not backend.is_trusted and is_outside_tosa(operator):
        return "it stands for part of an operator on block-scaled tensors, and is not itself legal TOSA"
    return backend.refusal(operator)


class Call(NamedTuple):
    label: str
    case: Case
    values: Values
    state: list[Array]  # the results of the branch or the loop, if this call is its last


@dataclass
class Runner:
    """A backend with its fallbacks. It keeps what it has compiled, for the next sample or loop trip."""

    backends: Sequence[Backend]
    options: Options
    custom: Custom = None
    ran: dict[Operator, str] = field(default_factory=dict)  # the name of the backend that ran each operator
    fast_paths: set[str] = field(default_factory=set)  # those that its optimised runs took
    noisy_scratch: bool = True  # which shows a read of memory that was never written, and takes time
    _programs: dict[object, PartitionedGraph] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return ",".join(backend.name for backend in self.backends)

    def apart(self) -> Runner:
        """One that adds to this one's records, but whose compiled programs go when it does."""
        return replace(self, _programs={})

    def require_fair(self, graph: Graph) -> None:
        """Without a trusted fallback, a plugin would be given the operators that are not legal TOSA."""
        if not any(backend.is_trusted for backend in self.backends):
            for operator in filter(is_outside_tosa, graph.operators):
                reason = refusal_under_test(self.backends[0], operator)
                raise BackendError(f"{operator}: {reason}. To test the rest, name the backend {self.name + ',numpy'!r}")

    def counts(self) -> dict[str, int]:
        """How many operators have run on each backend."""
        return {backend.name: 0 for backend in self.backends} | collections.Counter(self.ran.values())

    def run(self, case: Case, optimize: bool, check: bool = True) -> dict[Tensor, Array]:
        """The outputs that the graph computes."""
        graph, check = case.graph, check and self.options.check
        key = (*graph.inputs, *graph.operators, *graph.outputs, optimize, check)
        program = self._programs.pop(key, None)
        if program is None:
            options = replace(self.options, optimize=optimize, check=check, noisy_scratch=self.noisy_scratch)
            program = PartitionedGraph(graph, self.backends, options, self.custom)
            with self._blamed(case):
                program.prepare()
            self.fast_paths.update(program.fast_paths() if optimize else ())
        self._programs = dict([*self._programs.items(), (key, program)][-PROGRAMS_KEPT:])
        made = set(results_of(graph.operators))
        for partition in program.partitions:
            partition.has_run = False
        with self._blamed(case):
            results = program.run(case.inputs)
        for partition in (each for each in program.partitions if each.has_run):
            self.ran |= dict.fromkeys(partition.graph.all_operators(), partition.backend.name)
        return {tensor: array for tensor, array in zip(graph.outputs, results, strict=True) if tensor in made}

    @contextlib.contextmanager
    def _blamed(self, case: Case) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            raise BackendFailed(str(error), self.name, case) from error.__cause__

    def trace(self, case: Case, check: bool = True) -> dict[Tensor, Array]:
        return self.run(case.exposing(results_of(case.graph.operators)), False, check)

    def calls(self, operator: Operator, state: list[Array]) -> Iterator[Call]:
        """Runs a branch or a loop from the host, one subgraph at a time."""

        def call(label: str, name: str, arguments: list[Array]) -> Call:
            case = Case(operator.attributes[name], arguments)
            values = case.given | self.trace(case, check=False)
            return Call(label, case, values, values_of(case.graph.outputs, values))

        if operator.kind == "COND_IF":
            branch = "then" if state[0].item() else "else"
            yield call(f"{branch} branch", f"{branch}_graph", state[1:])
            return
        for trip in range(1, self.options.max_loop_trips + 2):
            test = call(f"test before trip {trip}", "cond_graph", state)
            yield test._replace(state=state)
            if not test.state[0].item():
                return
            yield (body := call(f"trip {trip}", "body_graph", state))
            state = body.state
