"""A quantised tensor with the float tensor that it stands for, and the two graphs that they are run on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding, Layout
from tosa_core.accuracy_analysis.topology import Topology
from tosa_core.accuracy_analysis.weights import Weights
from tosa_core.arrays.conversion import caller_dtype
from tosa_core.contract.backend import Backend
from tosa_core.contract.options import Options
from tosa_core.diffing.case import Case, Values, results_of
from tosa_core.diffing.float64 import Custom
from tosa_core.diffing.runner import Runner
from tosa_core.diffing.stages import Stages, bytes_of, is_large, joined
from tosa_core.graph import Graph, Tensor
from tosa_core.graph.dtypes import Array


class Relation(NamedTuple):
    """What one layer's constants say about scales: the product of these powers of them is `product`."""

    powers: dict[Encoding, float]
    product: float

    @property
    def error(self) -> float:
        """The logarithm of the factor by which the scales as they stand miss it."""
        return sum(power * math.log(each.scale) for each, power in self.powers.items()) - math.log(self.product)


@dataclass(eq=False)
class Pair:
    """Tensors go by name, so that a pair holds for samples of other shapes, and in other processes."""

    tensor: str
    reference: str
    layout: Layout = field(default_factory=Layout)
    encoding: Encoding | None = None  # None for floats, indices and truth values
    sources: list[Pair] = field(default_factory=list, repr=False)  # what the layer reads; none if that is not paired
    weights: Weights | None = None
    power: int = 0  # if scaling a source scales the result, by this power of the factor
    relations: list[Relation] = field(default_factory=list, repr=False)
    slack: float = 1  # a gain too slight to tell from an error in the scales found, which it is not blamed for
    has_table: bool = False
    rescales: bool = True  # whether it has a multiplier or a table of its own, which could be wrong
    correction: str | None = None  # how it disagrees with the other layers about an encoding

    @property
    def owner(self) -> Pair:
        """The first of the tensors that share this one's encoding."""
        pair = self
        while pair.sources and pair.sources[0].encoding is pair.encoding:
            pair = pair.sources[0]
        return pair

    @property
    def is_guessed(self) -> bool:
        return self.encoding is not None and self.encoding.origin == "guessed"

    def real(self, array: Array) -> Array:
        return self.encoding.real(array) if self.encoding else array

    def as_reference(self, array: Array, reference: Tensor) -> Array:
        """The quantised graph's values, as the float graph can read them."""
        values = self.layout.forward(self.real(array), reference.shape)
        return np.asarray(values, reference.dtype.numpy, order="C")


class Network(Topology):
    """A graph for one set of input shapes, any part of which can be run."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], options: Options, custom: Custom) -> None:
        super().__init__(graph)
        self.runner, self._is_large = Runner(backends, options, custom, noisy_scratch=False), is_large(graph)
        self._runners: dict[tuple[Tensor, ...], Runner] = {}

    def run(self, part: Case, check: bool = True, keep: bool = True) -> dict[Tensor, Array]:
        """A small graph's compiled parts are kept for the next sample."""
        runner = self.runner.apart()
        if keep and not self._is_large:
            runner = self._runners.setdefault((*part.graph.inputs, *part.graph.outputs), runner)
        return runner.run(part, True, check)

    def evaluate(self, tensors: Sequence[Tensor], known: Values, keep: bool = True) -> dict[Tensor, Array]:
        """These tensors, from known ones. The values need not be the graph's own, so no REQUIRE is tested."""
        wanted = [each for each in dict.fromkeys(tensors) if each not in known and each in self.maker]
        found = {each: known.get(each, each.data) for each in tensors if each not in wanted}
        if wanted:
            operators = {operator for each in wanted for operator in self.between(known, each)}
            part = Case(self.graph, []).cut(sorted(operators, key=self.place.__getitem__), wanted, known)
            found |= self.run(part, check=False, keep=keep)
        return found  # type: ignore[return-value]

    def constant(self, tensor: Tensor) -> Array:
        return self.evaluate([tensor], {}, keep=False)[tensor]


class Cursor:
    """Gives one run's tensors in a set order. It makes each only when that is near, and then forgets it."""

    def __init__(self, network: Network, order: Iterable[Tensor]) -> None:
        self._network, self._order = network, list(order)
        made: set[Tensor] = set()
        runs = []
        for tensor in self._order:
            if tensor not in made:
                runs.append((network.between(made, tensor), bytes_of([tensor])))
                made.update(results_of(runs[-1][0]))
        self._stages = Stages(network.graph, joined(runs), self._order)
        self._last = {tensor: place for place, tensor in enumerate(self._order)}

    def values(self, given: Values) -> Iterator[Array]:
        walk, held = self._stages.walk(given, self._network.run), dict(given)
        for place, tensor in enumerate(self._order):
            while tensor not in held and tensor.data is None:
                held |= {each: array for each, array in next(walk)[1].items() if each in self._last}
            array = held.pop(tensor, tensor.data) if self._last[tensor] == place else held.get(tensor, tensor.data)
            assert array is not None
            yield array.view(caller_dtype(tensor))
