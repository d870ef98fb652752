"""A graph made ready for one set of input shapes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tosa_core.arrays.conversion import NARROWER_THAN_NUMPY, caller_dtype
from tosa_core.contract.backend import Backend, Executable, NamedCall, NamedType, StatefulExecutable
from tosa_core.contract.hooks import OperatorFunction
from tosa_core.contract.options import Options
from tosa_core.graph import Graph, Tensor
from tosa_core.graph.dtypes import Array
from tosa_core.passes.variables import variables_to_arguments, with_values_as_state
from tosa_core.runtime.custom import CustomOperators
from tosa_core.runtime.partitioned import PartitionedGraph
from tosa_core.runtime.placement import Placement


def with_every_tensor_as_output(graph: Graph, among: Container[str] | None = None) -> Graph:
    computed = (tensor for operator in graph.operators for tensor in operator.outputs)
    wanted = (tensor for tensor in computed if among is None or tensor.name in among)
    return dataclasses.replace(graph, outputs=list(dict.fromkeys((*wanted, *graph.outputs))))


def _as_callers_pass(tensors: list[Tensor]) -> list[NamedType]:
    return [(tensor.name, caller_dtype(tensor)) for tensor in tensors]


class Keeper(NamedTuple):
    """An executable that keeps variables in its own memory, with each one's place in its state."""

    executable: StatefulExecutable
    places: dict[str, int]


class Variant:
    """Takes a specialized graph. The program's inputs and outputs are the caller's, and then the variables' cells.

    If one backend runs the whole graph and can keep state, the cells are only flags, and the `keeper` has the values.
    """

    def __init__(
        self, graph: Graph, backends: Sequence[Backend], options: Options, custom: Mapping[str, OperatorFunction] | None
    ) -> None:
        if any(tensor.block_size is not None for each in graph.graphs() for tensor in each.tensors()):
            from tosa_core.passes.block_scaled import split_block_scaled

            graph = split_block_scaled(graph)
        self.stateless = threaded = variables_to_arguments(graph)
        placement, self._kept = Placement(backends, CustomOperators(custom)), list[str]()
        is_whole = all(placement.backend(operator) is backends[0] for operator in threaded.graph.operators)
        if threaded.cells_in and backends[0].keeps_state and is_whole:
            threaded, self._kept = with_values_as_state(threaded)
        stateless, cells_in, cells_out = threaded
        self.partitioned = PartitionedGraph(stateless, backends, options, custom)
        self.keeper: Keeper | None = None
        self.inputs, self._outputs = graph.inputs, graph.outputs
        self.cells_in = cells_in
        # Plain tuples, which Python unpacks fastest. The numbers are places among the program's results.
        self.cells_out = [(at, name, part) for at, (name, part) in enumerate(cells_out, len(graph.outputs))]
        self._names = [(at, tensor.name) for at, tensor in enumerate(graph.outputs)]
        self._unsigned = {tensor.name: caller_dtype(tensor) for tensor in graph.outputs if tensor.unsigned}
        self.stacker: Executable | None = None  # one that takes stacks of samples
        self.shortcut: NamedCall | None = None
        self.is_prepared = False

    def named(self, results: Sequence[Any]) -> dict[str, Any]:
        """The outputs as callers get them."""
        outputs = {}
        for at, name in self._names:  # for a few outputs, a third of the time of dict(zip())
            outputs[name] = results[at]
        if self._unsigned:
            for name, dtype in self._unsigned.items():
                outputs[name] = outputs[name].view(dtype)
        return outputs

    def named_rows(self, stacks: Sequence[Array], count: int) -> Iterator[dict[str, Any]]:
        """The outputs of each sample, from a stack of each output."""
        named = self.named(stacks)
        rows = (each if each.ndim > 1 else [each[at, ...] for at in range(count)] for each in named.values())
        if len(named) == 1:  # a third of the time
            (name,) = named
            return ({name: row} for row in next(rows))
        return map(dict, map(zip, itertools.repeat(tuple(named)), zip(*rows, strict=True)))

    def prepare(self) -> None:
        if not self.is_prepared:
            self.partitioned.prepare()
            if self._kept:
                places = {name: place for place, name in enumerate(self._kept)}
                self.keeper = Keeper(self.partitioned.partitions[0].stateful(), places)
            whole = self.partitioned.whole
            is_plain = not self.cells_in and not any(tensor.dtype in NARROWER_THAN_NUMPY for tensor in self.inputs)
            if whole and whole.backend.is_trusted and is_plain:
                self.shortcut = whole.own.shortcut(_as_callers_pass(whole.inputs), _as_callers_pass(self._outputs))
            if whole and whole.backend.is_trusted and whole.outputs and not self.stateless.cells_in:
                self.stacker = whole.own if whole.own.stack_size() else None
            self.is_prepared = True
