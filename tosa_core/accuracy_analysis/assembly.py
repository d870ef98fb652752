"""Turns the sums over all samples into a report's figures."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tosa_core.accuracy_analysis import diagnosis
from tosa_core.accuracy_analysis.boundary import Sample
from tosa_core.accuracy_analysis.measuring import Meter, Totals
from tosa_core.accuracy_analysis.pairs import Network, Pair
from tosa_core.accuracy_analysis.report import Accuracy, Channel, Histograms, Layer, Output, decibels
from tosa_core.accuracy_analysis.sensitivity import Harm, output_harms
from tosa_core.accuracy_analysis.sums import ACTUAL, COUNT, NOISE, PRODUCT, SATURATED, SIGNAL, Sums, magnitude
from tosa_core.accuracy_analysis.topology import MOVES, PRODUCTS, arithmetic
from tosa_core.graph import Operator

_CHANNELS_LISTED = 3
_QUARTER_OCTAVES_SHOWN = 96


def ranked_layers(meter: Meter, totals: Totals, samples: Sequence[Sample], threads: int) -> list[Layer]:
    """Faults come first, and then the layers that harm the outputs most."""
    quantized, _, reference, _ = meter.prepared(samples[0])
    tensors = {pair: quantized.by_name[pair.tensor] for pair in meter.pairs if pair.tensor in totals.layers}
    paired, axes = set(tensors.values()), quantized.channel_axes()
    operators = {pair: quantized.between(paired, tensor) for pair, tensor in tensors.items()}
    sums = {pair: totals.layers[pair.tensor] for pair in tensors}
    pairs = [pair for pair in tensors if _does_work(pair, operators[pair])] or list(tensors)
    faults = diagnosis.faults({pair: sums[pair] for pair in pairs if reference.by_name[pair.reference].dtype.is_float})
    repeats = diagnosis.repeats(sums)
    suspicions = {pair: diagnosis.suspicion(pair, sums[pair]) for pair in pairs}
    order = sorted(pairs, key=lambda pair: (-faults.get(pair, 0), pair in repeats, -suspicions[pair]))
    suspects = [pair for pair in order if pair in faults or pair not in repeats]
    squares = diagnosis.squares_of_outliers({pair: sums[pair] for pair in suspects}, repeats)

    def ranked(harms: Mapping[Pair, Harm]) -> list[Pair]:
        blames = {pair: harm.noise for pair, harm in harms.items()}
        for square, source in squares.items():
            if square in harms and source in harms:
                blames[source] += harms[square].noise
        # A gross fault gives later layers odd inputs, on which they may seem a little out of line too.
        gross = {pair for pair, times in faults.items() if 2 * times >= max(faults.values())}
        return sorted(order, key=lambda pair: (pair not in gross, pair not in faults, -blames.get(pair, -1)))

    harms = output_harms(meter, samples, suspects, sums, ranked, threads)
    alone = {pair: harm.noise for pair, harm in harms.items() if harm.is_alone}
    faults = diagnosis.harmful(faults, alone, sums)
    layers = {
        pair: _layer(pair, sums[pair], quantized, operators[pair], axes[tensors[pair]], alone.get(pair), pair in faults)
        for pair in pairs
    }
    for square, source in squares.items():
        _link(layers[source], layers[square])
    for rank, pair in enumerate(ranked(harms), 1):
        layers[pair].rank = rank
    return list(layers.values())


def _link(source: Layer, square: Layer) -> None:
    """A square loses most of what it does because of the outliers that it is given, so their layer answers for both."""
    alone = "" if square.output_snr is None else f", and alone leaves the outputs at {decibels(square.output_snr)}"
    source.explanation += f". Its rank counts {square.title} too, which squares them{alone}"
    square.explanation += f". They are the squares of those in {source.title}"


def _does_work(pair: Pair, operators: Sequence[Operator]) -> bool:
    return not all(each.kind in MOVES for each in operators) if operators else pair.encoding is not None


def _layer(
    pair: Pair, sums: Sums, graph: Network, operators: Sequence[Operator], axis: int, harm: float | None, is_fault: bool
) -> Layer:
    tensor, encoding = graph.by_name[pair.tensor], pair.encoding
    varying = [each for each in operators if each.outputs[0] in graph.varying]
    main = max(
        reversed(varying),
        key=lambda each: (each.kind in PRODUCTS, _converts(each), bool(arithmetic([each])), each.kind not in MOVES),
        default=None,
    )
    own = diagnosis.own_noise(sums)
    badness = (
        diagnosis.excess_by_channel(pair, sums)
        if is_fault and not pair.correction
        else diagnosis.noise_by_channel(sums)
    )
    worst = np.lexsort((-own, -badness.astype(np.float32).round(7)))[: _CHANNELS_LISTED * (own.size > 1)]
    has_levels = encoding is not None and tensor.dtype.bits <= 16
    cause, explanation = diagnosis.explained(pair, sums, is_fault)
    return Layer(
        tensor=pair.tensor,
        reference=pair.reference,
        layer=main.layer if main else None,
        operator=main.kind if main else "INPUT",
        type=tensor.type_name,
        snr=_snr(sums.total(SIGNAL), sums.total(NOISE)),
        cosine=_cosine(sums),
        own_snr=_snr(sums.total(SIGNAL), float(own.sum())),
        output_snr=None if harm is None else _snr(1, harm),
        saturated=sums.total(SATURATED) / sums.total(COUNT),
        levels_used=int(np.unpackbits(sums.used).sum()) if has_levels else None,
        levels=1 << tensor.dtype.bits if has_levels else None,
        scale=encoding.scale if encoding else None,
        zero_point=int(encoding.zero_point) if encoding else None,
        scale_from=encoding.origin if encoding else None,
        peak=float(sums.peaks.max()),
        median=sums.median,
        channel_axis=axis,
        worst_channels=[
            Channel(int(at), _snr(sums.channels[SIGNAL, at], own[at]), float(sums.peaks[at]))
            for at in worst
            if badness[at]
        ],
        fault=is_fault,
        cause=cause,
        explanation=explanation,
        histograms=_histograms(sums, has_levels),
    )


def _converts(operator: Operator) -> bool:
    return operator.kind == "CAST" and operator.inputs[0].dtype.is_float != operator.outputs[0].dtype.is_float


def _histograms(sums: Sums, has_levels: bool) -> Histograms:
    end = int(np.flatnonzero(sums.magnitudes)[-1]) + 1 if sums.magnitudes.any() else 1
    start = max(1, end - _QUARTER_OCTAVES_SHOWN)
    edges = [magnitude(place) for place in range(start, end + 1)]
    return Histograms(sums.levels.tolist() if has_levels else [], sums.magnitudes[start:end].tolist(), edges)


def outputs(meter: Meter, totals: Totals) -> list[Output]:
    found = []
    for pair in (each for each in meter.pairs if each.tensor in totals.outputs):
        sums, own = totals.layers[pair.tensor], totals.outputs[pair.tensor]
        snr, agreement = _snr(sums.total(SIGNAL), sums.total(NOISE)), own.agreeing / own.rows if own.rows else None
        found.append(Output(pair.tensor, pair.reference, snr, _cosine(sums), own.largest_error, agreement))
    return found


def labelled_accuracy(totals: Totals) -> Accuracy | None:
    if totals.label_error or not (count := totals.tallies[0].labelled):
        return None
    top1, reference_top1 = (each.correct / count for each in totals.tallies)
    top5, reference_top5 = (None if each.in_top_five is None else each.in_top_five / count for each in totals.tallies)
    return Accuracy(count, top1, reference_top1, top5, reference_top5)


def _snr(signal: float, noise: float) -> float:
    return (
        math.inf if noise <= 1e-13 * signal or not noise else 10 * math.log10(signal / noise) if signal else -math.inf
    )


def _cosine(sums: Sums) -> float:
    lengths = math.sqrt(sums.total(SIGNAL) * sums.total(ACTUAL))
    return max(-1, min(1, sums.total(PRODUCT) / lengths)) if lengths else float(not sums.total(NOISE))
