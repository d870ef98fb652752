"""Decides which backend runs each operator, and groups the operators into few partitions."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tosa_core.contract.backend import Backend
from tosa_core.errors import BackendError
from tosa_core.graph import Graph, Operator
from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.passes.block_scaled import is_outside_tosa
from tosa_core.runtime.custom import CustomOperators
from tosa_core.runtime.results import as_tosa_error


class Placement:
    """Each operator goes to the first backend that accepts it. None stands for control flow that the host runs.

    A plugin is written for legal TOSA, so it is the last to be offered an operator that is not.
    """

    def __init__(self, backends: Sequence[Backend], custom: CustomOperators) -> None:
        self._backends, self._custom = backends, custom
        self._chosen: dict[Operator, Backend | None] = {}

    def backend(self, operator: Operator) -> Backend | None:
        if operator not in self._chosen:
            chosen = trampoline(self._for_control_flow(operator)) if operator.subgraphs else self._first(operator)
            self._chosen[operator] = chosen
        return self._chosen[operator]

    def names(self, graph: Graph) -> dict[str, str]:
        """The name of each operator's backend. Names repeat between graphs; the outermost keeps its entry."""
        names: dict[str, str] = {}
        for operator in _computing(graph.all_operators()):
            backend = self.backend(operator)
            names.setdefault(operator.name, backend.name if backend else "host")
        return names

    def _first(self, operator: Operator) -> Backend:
        if operator.kind == "CUSTOM":
            self._custom.function(operator)
            return self._custom
        backends, reasons = self._backends, []
        if not all(each.is_trusted for each in backends) and is_outside_tosa(operator):
            backends = sorted(backends, key=lambda each: not each.is_trusted)
        for backend in backends:
            reason = _refusal(backend, operator)
            if reason is None:
                return backend
            reasons.append(f"backend {backend.name!r} cannot run it: {reason}")
        names = [backend.name for backend in self._backends]
        advice = "" if "numpy" in names else f". To allow a fallback, name the backends {[*names, 'numpy']}"
        raise BackendError(f"{operator}: {'; '.join(reasons)}{advice}")

    def _for_control_flow(self, operator: Operator) -> Recursive[Backend | None]:
        inside: set[Backend | None] = set()
        for inner in _computing(each for graph in operator.subgraphs for each in graph.operators):
            if inner.subgraphs and inner not in self._chosen:
                self._chosen[inner] = yield self._for_control_flow(inner)
            inside.add(self.backend(inner))
        whole = (each for each in self._backends if inside <= {each} and _refusal(each, operator) is None)
        return next(whole, None)

    def groups(self, graph: Graph) -> list[tuple[Backend | None, list[Operator]]]:
        """The operators in runs, in dependency order. A backend carries on while any of its operators is ready."""
        operators = graph.operators
        places = [self.backend(operator) for operator in operators]
        if len(set(places)) == 1:
            return [(places[0], operators)]
        maker = {tensor: index for index, operator in enumerate(operators) for tensor in operator.outputs}
        readers: dict[int, list[int]] = defaultdict(list)
        waiting = [0] * len(operators)
        ready: dict[Backend | None, list[int]] = {place: [] for place in places}
        for index, operator in enumerate(operators):
            for source in (maker[tensor] for tensor in operator.inputs if tensor in maker):
                readers[source].append(index)
                waiting[index] += 1
            if not waiting[index]:
                ready[places[index]].append(index)
        groups = []
        while any(ready.values()):
            place, group = places[min(queue[0] for queue in ready.values() if queue)], []
            while ready[place]:
                index = heapq.heappop(ready[place])
                group.append(operators[index])
                for reader in readers[index]:
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        heapq.heappush(ready[places[reader]], reader)
            groups.append((place, group))
        return groups


def _refusal(backend: Backend, operator: Operator) -> str | None:
    try:
        return backend.refusal(operator)
    except Exception as error:
        raise as_tosa_error(error, backend, operator) from error


def _computing(operators: Iterable[Operator]) -> Iterator[Operator]:
    """Leaves out shape arithmetic, which a graph has only until its input shapes are known."""
    return (each for each in operators if each.kind != "DIM" and not each.kind.endswith("_SHAPE"))
