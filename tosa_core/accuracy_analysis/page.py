"""An accuracy report as the data for the page that `diff` uses."""

from __future__ import annotations

import math
from typing import Any

from tosa_core.accuracy_analysis.report import WORST_LISTED, AccuracyReport, Layer, decibels
from tosa_core.diffing.page import graph_rows, render
from tosa_core.diffing.report import plain
from tosa_core.graph.text import printable

# The chart shows noise as a share of the signal, so that a taller bar is worse, as in a diff.
_MEASURES = {
    "own_snr": "noise that the layer adds",
    "snr": "noise so far",
    "output_snr": "noise at the outputs from this layer alone",
    "saturated": "share that saturates",
}
_NAME = "model"


def page(report: AccuracyReport, title: str) -> str:
    rows, row_of = graph_rows(report.graph, ())
    worst = report.worst
    return render(
        {
            "title": printable(f"tosa-core accuracy: {title}"),
            "ok": not worst.fault,
            "conclusion": "",
            "headlines": [
                {
                    "label": "Worst layer",
                    "text": printable(f"{worst.title}: {worst.cause}"),
                    "source": _NAME,
                    "row": row_of[worst.tensor],
                }
            ],
            "notes": list(map(printable, report.notes)),
            "unmatched": list(map(printable, report.unpaired)),
            "labels": {"unmatched": "Tensors with no float version", "next": "Next worst"},
            "measures": _MEASURES,
            "decibels": ["own_snr", "snr", "output_snr"],
            "legend": {"wrong": "fault", "rounding": f"the {WORST_LISTED} worst", "right": "others"},
            "rows": rows,
            "sources": [
                {
                    "name": _NAME,
                    "summary": printable("; ".join(report.summary())),
                    "measure": "own_snr",
                    "ranking": [row_of[layer.tensor] for layer in report.ranked],
                    "verdicts": [_verdict(layer, row_of[layer.tensor], len(report.layers)) for layer in report.layers],
                }
            ],
        }
    )


def _verdict(layer: Layer, row: int, count: int) -> dict[str, Any]:
    ratios = {name: getattr(layer, name) for name in ("own_snr", "snr", "output_snr")}
    channels = ", ".join(f"{each.index} ({decibels(each.own_snr)})" for each in layer.worst_channels)
    facts = {
        layer.cause: layer.explanation,
        "rank": f"{layer.rank} of {count}",
        "type": layer.type
        + (f", scale {layer.scale:.4g} ({layer.scale_from}), zero point {layer.zero_point}" if layer.scale else ""),
        "float tensor": layer.reference,
        "so far": f"SNR {decibels(layer.snr)}, cosine {layer.cosine:.4f}",
        "own SNR": decibels(layer.own_snr)
        + ("" if layer.output_snr is None else f"; alone it leaves the outputs at {decibels(layer.output_snr)}"),
        "levels": layer.levels
        and f"{layer.levels_used} of {layer.levels} in use; {100 * layer.saturated:.3g}% of values saturate",
        "worst channels": channels and f"{channels}, along axis {layer.channel_axis}",
    }
    return {
        "row": row,
        "status": "wrong" if layer.fault else "rounding" if layer.rank <= WORST_LISTED else "right",
        "amount": f"own SNR {decibels(layer.own_snr)}, {decibels(layer.snr)} so far",
        "heading": printable(f"{layer.operator} {layer.tensor}"),
        "facts": [[label, printable(text)] for label, text in facts.items() if text],
        **{name: 0 if ratio is None else plain(10 ** (-ratio / 10)) for name, ratio in ratios.items()},
        "saturated": layer.saturated,
        "suspects": [],
        "histograms": _histograms(layer),
    }


def _histograms(layer: Layer) -> list[dict[str, Any]]:
    """A mark's place is a share of the width."""
    if layer.histograms is None or not layer.histograms.magnitudes:
        return []
    edges, found = layer.histograms.edges, []
    marks = {"median": layer.median, "step": layer.scale}
    if layer.scale and layer.levels and layer.zero_point is not None:
        least = 0 if layer.type.startswith("u") else -layer.levels // 2
        ends = least, least + layer.levels - 1
        marks["limit"] = max(abs(end - layer.zero_point) for end in ends) * layer.scale
        zero = [["zero", (layer.zero_point - least + 0.5) / layer.levels]]
        found.append(
            {
                "caption": "Integers stored",
                "counts": layer.histograms.levels,
                "ends": list(map(str, ends)),
                "marks": zero,
            }
        )
    places = [
        (label, math.log(value / edges[0]) / math.log(edges[-1] / edges[0])) for label, value in marks.items() if value
    ]
    sizes = {
        "caption": "Sizes of the float values, on a log scale",
        "counts": layer.histograms.magnitudes,
        "ends": [f"{edges[0]:.2g}", f"{edges[-1]:.3g}"],
        "marks": [(label, share) for label, share in places if 0 <= share <= 1],
    }
    return [sizes, *found]
