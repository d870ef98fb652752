"""Runs both graphs side by side on a sample, and adds up each layer's errors as its tensors are made."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tosa_core.accuracy_analysis import boundary
from tosa_core.accuracy_analysis.boundary import Sample
from tosa_core.accuracy_analysis.pairs import Cursor, Network, Pair
from tosa_core.accuracy_analysis.sums import Sums, summed
from tosa_core.contract.options import Options
from tosa_core.datasets.scoring import LabelError, Scorer, Tally
from tosa_core.diffing.case import Case, Preparer
from tosa_core.diffing.float64 import Custom
from tosa_core.diffing.verdicts import distance
from tosa_core.errors import FormatError, InputError, LevelError, LimitError, TosaError, UnpredictableError
from tosa_core.graph import Graph
from tosa_core.graph.dtypes import Array
from tosa_core.host.locks import ForkSafeLock
from tosa_core.runtime.real_numbers import is_from_pytorch
from tosa_core.runtime.selection import BackendChoice, select_backends

# Errors that other samples might not meet.
SAMPLE_ERRORS = (FormatError, InputError, LevelError, LimitError, UnpredictableError)


@dataclass
class OutputSums:
    largest_error: float = 0
    agreeing: int = 0  # rows with the same top class, or indices that are equal
    rows: int = 0


@dataclass
class Totals:
    """The sums for any number of samples."""

    samples: int = 0
    layers: dict[str, Sums] = field(default_factory=dict)
    outputs: dict[str, OutputSums] = field(default_factory=dict)
    tallies: tuple[Tally, Tally] = field(default_factory=lambda: (Tally(), Tally()))  # quantised, then float
    label_error: str | None = None

    @property
    def nbytes(self) -> int:
        return sum(each.channels.nbytes + each.magnitudes.nbytes for each in self.layers.values())

    def add(self, other: Totals) -> None:
        self.samples += other.samples
        self.label_error = self.label_error or other.label_error
        for name, sums in other.layers.items():
            if self.layers.setdefault(name, sums) is not sums:
                self.layers[name].add(sums)
        for name, new in other.outputs.items():
            old = self.outputs.get(name, OutputSums())
            self.outputs[name] = OutputSums(
                max(old.largest_error, new.largest_error), old.agreeing + new.agreeing, old.rows + new.rows
            )
        for tally, more in zip(self.tallies, other.tallies, strict=True):
            tally.add(more.score)


class Step(NamedTuple):
    """One layer on one sample. All three arrays have the quantised tensor's shape."""

    pair: Pair
    actual: Array  # as the quantised graph stores it
    reference: Array  # from the float graph's own run
    expected: Array | None  # what the float layer makes of the inputs that the quantised layer got


class Side:
    """One of the two graphs, made ready for the shapes of the latest sample."""

    def __init__(self, graph: Graph, backend: BackendChoice, options: Options, custom: Custom, level: str) -> None:
        self.graph, self._settings = graph, (backend, options, custom)
        self.inputs = {tensor.name: tensor for tensor in graph.inputs}
        self._preparer = Preparer(graph, level)
        self._network: Network | None = None

    def prepared(self, inputs: Any) -> tuple[Network, Case]:
        case = self._preparer.case(inputs)
        if self._network is None or self._network.graph is not case.graph:
            backend, options, custom = self._settings
            self._network = Network(case.graph, select_backends(backend, case.graph, once=True), options, custom)
        return self._network, case


class Meter:
    """`pairs` start with those of the inputs. `scored` names the output that labels are for."""

    batch_size = 1

    def __init__(
        self,
        quantized: Side,
        reference: Side,
        pairs: Sequence[Pair],
        scored: str | None = None,
        threshold: float | None = None,
    ) -> None:
        self._quantized, self._reference, self.pairs = quantized, reference, pairs
        self._scored, self._threshold = scored, threshold
        self._as_pytorch = is_from_pytorch(quantized.graph)
        self._turns = ForkSafeLock()
        self._cursors = functools.lru_cache(1)(self._new_cursors)

    def prepared(self, sample: Sample) -> tuple[Network, Case, Network, Case]:
        inputs = self.pairs[: len(self._quantized.inputs)]
        own = self._quantized.prepared(
            boundary.quantized_inputs(inputs, self._quantized.inputs, sample.inputs, self._as_pytorch)
        )
        real = sample.reference_inputs
        if real is None:
            real = boundary.reference_inputs(inputs, self._reference.inputs, sample.inputs)
        return *own, *self._reference.prepared(real)

    def steps(self, sample: Sample) -> Iterator[Step]:
        quantized, case, reference, reference_case = self.prepared(sample)
        cursor, reference_cursor, _ = self._cursors(quantized, reference)
        last_reader = {source: pair for pair in self.pairs for source in pair.sources}
        held: dict[Pair, Array] = {}
        arrays = zip(self.pairs, cursor.values(case.given), reference_cursor.values(reference_case.given), strict=True)
        for pair, actual, real in arrays:
            other, expected = reference.by_name[pair.reference], None
            if pair.sources:
                tensors = [reference.by_name[each.reference] for each in pair.sources]
                known = {
                    tensor: each.as_reference(held[each], tensor)
                    for each, tensor in zip(pair.sources, tensors, strict=True)
                }
                expected = pair.layout.back(reference.evaluate([other], known)[other], actual.shape)
                expected = expected if pair.slack == 1 else expected * np.float32(pair.slack)
                del known
            held = {each: array for each, array in held.items() if last_reader[each] is not pair}
            if pair in last_reader:
                held[pair] = actual
            yield Step(pair, actual, pair.layout.back(real, actual.shape), expected)

    def extremes(self, sample: Sample) -> dict[Pair, tuple[float, float]]:
        """Of each layer's values in the float graph, as far as a CLAMP after it lets them matter."""
        _, _, reference, case = self.prepared(sample)
        tensors, found = [reference.by_name[pair.reference] for pair in self.pairs], {}
        for pair, tensor, array in zip(self.pairs, tensors, Cursor(reference, tensors).values(case.given), strict=True):
            low, high = reference.clamped_to(tensor)
            found[pair] = max(low, float(array.min(initial=0))), min(high, float(array.max(initial=0)))
        return found

    def measure(self, sample: Sample) -> Totals:
        quantized, _, reference, _ = self.prepared(sample)
        axes, totals = self._cursors(quantized, reference)[2], Totals(1)
        outputs = {tensor.name for tensor in self._quantized.graph.outputs}
        for step in self.steps(sample):
            pair, tensor = step.pair, quantized.by_name[step.pair.tensor]
            other, axis = reference.by_name[pair.reference], axes[tensor]
            if not step.actual.size:
                continue
            totals.layers[pair.tensor] = summed(*step[1:], pair.encoding, axis, reference.clamped_to(other))
            if pair.tensor in outputs:
                totals.outputs[pair.tensor] = _output_sums(
                    pair.real(step.actual), step.reference, axis if other.dtype.is_float else None
                )
            if pair.tensor == self._scored and sample.label is not None:
                scorer = Scorer(reference.graph, other, self._threshold)
                try:
                    for tally, array in zip(totals.tallies, (pair.real(step.actual), step.reference), strict=True):
                        tally.add(
                            scorer.score(
                                {other.name: pair.layout.forward(array, other.shape)}, np.asarray(sample.label)
                            )
                        )
                except LabelError as error:
                    totals.label_error = str(error)
            del step
        return totals

    def map(self, samples: Iterable[Any], *, return_errors: bool = True) -> Iterator[Totals | TosaError]:
        """A sample that is at fault gives its error, and the rest go on."""
        for sample in samples:
            try:
                with self._turns.lock:  # a worker's threads share the compiled parts
                    outcome: Totals | TosaError = self.measure(Sample(*sample))
            except SAMPLE_ERRORS as error:
                outcome = error.with_traceback(None)
            yield outcome

    def _new_cursors(self, quantized: Network, reference: Network) -> tuple[Cursor, Cursor, dict[Any, int]]:
        own = Cursor(quantized, (quantized.by_name[pair.tensor] for pair in self.pairs))
        return (
            own,
            Cursor(reference, (reference.by_name[pair.reference] for pair in self.pairs)),
            quantized.channel_axes(),
        )


def _output_sums(actual: Array, reference: Array, class_axis: int | None) -> OutputSums:
    """Without a `class_axis`, the values are themselves classes or truth values."""
    actual, reference = actual.astype(np.float64), reference.astype(np.float64)
    with np.errstate(invalid="ignore"):
        largest = float(distance(actual, reference).max())
    if class_axis is None:
        same = actual == reference
    elif actual.ndim and actual.shape[class_axis] > 1:
        same = actual.argmax(class_axis) == reference.argmax(class_axis)
    else:
        same = np.zeros(0, bool)
    return OutputSums(largest, int(np.count_nonzero(same)), int(np.size(same)))
