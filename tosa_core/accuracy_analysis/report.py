"""The outcome of `accuracy`, as objects, text, JSON and a page."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tosa_core.diffing.report import plain
from tosa_core.graph import Graph
from tosa_core.graph.text import printable, some_of

WORST_LISTED = 10


@dataclass
class Channel:
    index: int
    own_snr: float
    peak: float


@dataclass
class Histograms:
    levels: list[int]  # how many integers lie in each 256th of the type's range
    magnitudes: list[int]  # how many float values lie in each quarter octave
    edges: list[float]  # of those


@dataclass
class Layer:
    """Signal-to-noise ratios are in decibels, and infinite where there is no noise."""

    tensor: str
    reference: str  # the float graph's tensor
    layer: str | None
    operator: str  # the kind that does its main work, or INPUT
    type: str
    snr: float  # with the errors of all the layers before it
    cosine: float
    own_snr: float  # with only the error that it adds
    output_snr: float | None  # of the outputs, were this the only quantised layer; None where that was not tried
    saturated: float  # the share of the float values that its range cannot hold
    levels_used: int | None
    levels: int | None
    scale: float | None
    zero_point: int | None
    scale_from: str | None
    peak: float
    median: float
    channel_axis: int
    worst_channels: list[Channel]
    fault: bool  # its arithmetic is wrong, or far less exact than that of the model's other layers
    cause: str
    explanation: str
    rank: int = 0  # 1 for the worst
    histograms: Histograms | None = field(default=None, repr=False)

    @property
    def title(self) -> str:
        return f"{self.operator} {self.tensor!r}" + (
            f" ({self.layer})" if self.layer not in (None, self.tensor) else ""
        )


@dataclass
class Output:
    tensor: str
    reference: str
    snr: float
    cosine: float
    largest_error: float
    top_class_agreement: float | None  # the share of rows with the float model's top class


@dataclass
class Accuracy:
    """Shares of the labels, for the quantised model and for its reference."""

    labels: int
    top1: float
    reference_top1: float
    top5: float | None
    reference_top5: float | None


@dataclass(repr=False)
class AccuracyReport:
    graph: Graph
    samples: int
    layers: list[Layer]  # in the order of the graph
    outputs: list[Output]
    accuracy: Accuracy | None
    unpaired: list[str]
    failed: dict[str, str]  # the samples that could not be run, and why
    notes: list[str]

    @property
    def ranked(self) -> list[Layer]:
        """The worst first."""
        return sorted(self.layers, key=lambda layer: layer.rank)

    @property
    def worst(self) -> Layer:
        return self.ranked[0]

    def to_dict(self) -> dict[str, Any]:
        """Fit for strict JSON: infinity is a string."""
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name != "graph"}
        ranking = [layer.tensor for layer in self.ranked]
        return {"worst": plain(self.worst), "ranking": ranking} | {name: plain(each) for name, each in fields.items()}

    def to_html(self, title: str | None = None) -> str:
        from tosa_core.accuracy_analysis.page import page

        return page(self, title or self.graph.name)

    def summary(self) -> Iterator[str]:
        """Lines on the model as a whole."""
        for output in self.outputs:
            agreement = output.top_class_agreement
            yield (
                f"output {output.tensor!r}: cosine {output.cosine:.4f}, SNR {decibels(output.snr)}, "
                f"largest error {output.largest_error:.3g}"
                + ("" if agreement is None else f", same top class in {agreement:.1%}")
            )
        if scores := self.accuracy:
            text = f"top-1 accuracy: {scores.top1:.2%} against {scores.reference_top1:.2%} in float"
            yield text + (
                "" if scores.top5 is None else f"; top-5: {scores.top5:.2%} against {scores.reference_top5:.2%}"
            )

    def findings(self) -> Iterator[str]:
        yield "Worst layers:"
        for layer in self.ranked[:WORST_LISTED]:
            alone = "" if layer.output_snr is None else f"; alone it leaves the outputs at {decibels(layer.output_snr)}"
            yield f"{layer.rank:3}. {layer.title}, {layer.type}: own SNR {decibels(layer.own_snr)}{alone}"
            yield f"     {layer.cause}: {layer.explanation}"
        if self.unpaired:
            yield f"Not paired, so counted with the layers that read them: {some_of(self.unpaired, 20)}"
        yield from self.notes
        failed = f", and {len(self.failed)} that could not be run" if self.failed else ""
        yield f"{len(self.layers)} layers on {self.samples} sample{'s' * (self.samples != 1)}{failed}"
        yield from self.summary()

    def __repr__(self) -> str:
        return printable(f"<AccuracyReport: {len(self.layers)} layers, of which the worst is {self.worst.title}>")

    def __str__(self) -> str:
        return "\n".join(map(printable, self.findings()))


def decibels(ratio: float) -> str:
    return f"{ratio:.1f} dB"
