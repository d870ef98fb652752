"""`tosa_core.accuracy`."""

from __future__ import annotations

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tosa_core.accuracy_analysis import assembly, boundary, sensitivity
from tosa_core.accuracy_analysis import samples as forms
from tosa_core.accuracy_analysis.boundary import Sample
from tosa_core.accuracy_analysis.measuring import SAMPLE_ERRORS, Meter, Side, Totals
from tosa_core.accuracy_analysis.pairing import Pairing
from tosa_core.accuracy_analysis.pairs import Pair
from tosa_core.accuracy_analysis.reconciling import reconcile
from tosa_core.accuracy_analysis.report import AccuracyReport
from tosa_core.accuracy_analysis.topology import Topology
from tosa_core.api import GraphSource, as_graph, checked_options
from tosa_core.arrays.images import ImageFormat
from tosa_core.arrays.quantization import Scales, with_scales
from tosa_core.contract.options import Options
from tosa_core.datasets.samples import Dataset
from tosa_core.datasets.scoring import Scorer, why_unscorable
from tosa_core.diffing.float64 import Custom
from tosa_core.errors import InputError, TosaError
from tosa_core.graph import Graph
from tosa_core.graph.text import some_of
from tosa_core.host.files import as_path
from tosa_core.runtime.selection import BackendChoice
from tosa_core.validation import validate


@dataclass
class Analysis:
    """The two graphs and how to run them. The float graph always runs on numpy."""

    graph: Graph
    reference: Graph
    backend: BackendChoice
    options: Options
    custom: Custom = None
    level: str = "none"
    scores: str | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        for graph in self.graph, self.reference:
            validate(graph, level=self.level)
        computed = (tensor for operator in self.reference.all_operators() for tensor in operator.outputs)
        if not any(tensor.dtype.is_float for tensor in computed):
            raise InputError(
                "the reference computes no floats. Give the quantised model first, and the float one as its reference"
            )
        self.inputs = boundary.paired_inputs(self.graph, self.reference)
        names = [tensor.name for tensor in self.graph.outputs]
        if self.scores not in (None, *names):
            raise InputError(f"there is no output {self.scores!r}; the graph has {self.graph.outputs}")
        self._scored = next((each for each in self.graph.outputs if self.scores in (None, each.name)), None)

    def on_dataset(
        self, dataset: Dataset, client: Any = None, on_sample: Callable[[str, TosaError | None], None] | None = None
    ) -> AccuracyReport:
        report = self.report(forms.from_dataset(dataset, self.inputs), client, on_sample)
        if self._scored and (reason := why_unscorable(dataset.labels, Scorer(self.graph, self._scored))):
            report.accuracy = None
            report.notes.append(reason)
        return report

    def report(
        self,
        samples: Iterable[forms.Named],
        client: Any = None,
        on_sample: Callable[[str, TosaError | None], None] | None = None,
    ) -> AccuracyReport:
        """`on_sample` is told of each sample as it ends. The first good one decides the pairs."""
        failed: dict[str, TosaError] = {}
        running: collections.deque[tuple[str, Sample | None]] = collections.deque()
        kept: list[Sample] = []

        def ended(name: str, error: TosaError | None) -> None:
            if error:
                failed[name] = error
            if on_sample:
                on_sample(name, error)

        def readable() -> Iterator[tuple[str, Sample]]:
            for name, sample in samples:
                if isinstance(sample, TosaError):
                    ended(name, sample)
                else:
                    yield name, sample

        def started(named: Iterable[tuple[str, Sample]]) -> Iterator[Sample]:
            for name, sample in named:
                running.append((name, sample if len(kept) < sensitivity.MOST_SAMPLES else None))
                yield sample

        rest, sides = readable(), self._sides(self.options)
        for first in rest:
            try:
                pairs, unpaired = self._paired(sides, first[1])
                break
            except SAMPLE_ERRORS as error:
                ended(first[0], error)
        else:
            raise next(iter(failed.values()), InputError("there are no samples"))
        meter, totals, stream = self._meter(sides, pairs), Totals(), started(itertools.chain([first], rest))
        for outcome in meter.map(stream) if client is None else self._on_cluster(pairs, stream, client):
            name, sample = running.popleft()
            ended(name, outcome if isinstance(outcome, TosaError) else None)
            if not isinstance(outcome, TosaError):
                totals.add(outcome)
                kept += [sample] if sample and len(kept) < sensitivity.MOST_SAMPLES else []
        if not kept:
            raise next(reversed(failed.values()))
        layers = assembly.ranked_layers(meter, totals, kept, self.options.threads)
        outputs = assembly.outputs(meter, totals)
        graph, errors = meter.prepared(kept[0])[0].graph, {name: str(error) for name, error in failed.items()}
        notes = list(self._notes(pairs, totals))
        return AccuracyReport(
            graph, totals.samples, layers, outputs, assembly.labelled_accuracy(totals), unpaired, errors, notes
        )

    def _sides(self, options: Options) -> tuple[Side, Side]:
        # Products are a small part of this work, and on a busy machine BLAS's threads wait far longer than they save.
        on_numpy = replace(options, threads=1) if options.threads == Options().threads else options
        own = on_numpy if self.backend == "numpy" else options
        return (
            Side(self.graph, self.backend, own, self.custom, self.level),
            Side(self.reference, "numpy", replace(on_numpy, device=None), self.custom, self.level),
        )

    def _meter(self, sides: tuple[Side, Side], pairs: Sequence[Pair]) -> Meter:
        return Meter(*sides, pairs, self._scored.name if self._scored else None, self.threshold)

    def _on_cluster(self, pairs: Sequence[Pair], samples: Iterable[Sample], client: Any) -> Iterator[Any]:
        from tosa_core.cluster.mapping import map_on_cluster

        has_own_threads = self.options.threads != Options().threads
        return map_on_cluster(functools.partial(self._worker_meter, pairs, has_own_threads), samples, client, True)

    def _worker_meter(self, pairs: Sequence[Pair], has_own_threads: bool, threads: int) -> Meter:
        return self._meter(
            self._sides(self.options if has_own_threads else replace(self.options, threads=threads)), pairs
        )

    def _paired(self, sides: tuple[Side, Side], sample: Sample) -> tuple[list[Pair], list[str]]:
        topology, real = Topology(self.graph), sample.reference_inputs or {}
        inputs = [
            boundary.input_pair(topology, own, other, sample.inputs[own.name], real.get(other.name))
            for own, other in self.inputs.items()
        ]
        guessed = [each for each in inputs if each.encoding and each.encoding.origin == "guessed"]
        to_quantize = [each for each in guessed if boundary.holds_real_numbers(sample.inputs[each.tensor])]

        def paired(pinned: Sequence[Pair]) -> Pairing:
            quantized, case, reference, _ = self._meter(sides, inputs).prepared(sample)
            return Pairing(quantized, reference, inputs, case.given, pinned)

        def solved() -> Pairing:
            pairing = paired([])
            if reconcile(pairing.pairs, lambda: self._meter(sides, pairing.pairs).extremes(sample)):
                return paired(
                    [each for each in pairing.pairs if each.correction or (each.encoding and each.encoding.is_solved)]
                )
            return pairing

        pairing = solved()
        if unknown := [each.tensor for each in to_quantize if each.encoding and each.encoding.origin == "guessed"]:
            raise InputError(
                f"the model has no scale for input {unknown[0]!r}, and its layers do not show one. "
                "Give its integers, or scales={NAME: (scale, zero_point)} or --scale NAME=SCALE,ZERO_POINT"
            )
        pairing = solved() if to_quantize else pairing  # the sample's integers were made with the guess
        if len(pairing.pairs) == len(inputs):
            raise InputError("no layer of the model matches one of its reference. Are they the same network?")
        return pairing.pairs, pairing.unpaired

    def _notes(self, pairs: Sequence[Pair], totals: Totals) -> Iterator[str]:
        inputs = pairs[: len(self.inputs)]
        if guessed := [each.tensor for each in inputs if each.encoding and each.encoding.origin == "guessed"]:
            yield (
                f"Nothing shows the scale of input {some_of(guessed)}, so sizes that follow from it may be off. "
                "Give --reference-inputs or --scale."
            )
        if totals.label_error:
            yield f"There is no accuracy, since a label cannot be scored: {totals.label_error}"
        if self.graph.variables:
            yield "Variables start from their initial values for each sample."


def accuracy(
    graph: GraphSource,
    samples: Any,
    reference: GraphSource,
    *,
    reference_inputs: Any = None,
    labels: Any = None,
    classes: str | os.PathLike[str] | None = None,
    scores: str | None = None,
    threshold: float | None = None,
    backend: BackendChoice = "numpy",
    client: Any = None,
    level: str = "none",
    custom: Custom = None,
    function: str | None = None,
    scales: Scales | None = None,
    images: ImageFormat | None = None,
    **options: Any,
) -> AccuracyReport:
    """Measures a quantised model against its float `reference`, layer by layer, and finds where accuracy is lost.

    `samples` is one sample, samples stacked or in an iterable, or the path of a data set. Each holds the model's own
    integers, or real numbers. `reference_inputs` are the same samples as the float model takes them. `labels` has one
    for each sample; for a data set it is a file, as is `classes`. `client` is a Dask distributed Client. The rest are
    as in `compile`.
    """
    own = with_scales(as_graph(graph, function), scales)
    analysis = Analysis(own, as_graph(reference), backend, checked_options(**options), custom, level, scores, threshold)
    if not forms.is_dataset_path(samples):
        return analysis.report(forms.from_arrays(samples, reference_inputs, labels, analysis.inputs, images), client)
    if reference_inputs is not None:
        raise InputError("reference_inputs go with arrays. Give a data set of real numbers instead")
    notes: list[str] = []
    label_file, class_file = (
        None if each is None else as_path(each, "a data set's labels and classes must be files")
        for each in (labels, classes)
    )
    report = analysis.on_dataset(
        forms.open_dataset(Path(samples), analysis.inputs, label_file, notes.append, images, class_file), client
    )
    report.notes += notes
    return report
