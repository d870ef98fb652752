"""States what one layer shows about the scales of its result and of its inputs."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence

from tosa_core.accuracy_analysis.corrections import Correction, Trial
from tosa_core.accuracy_analysis.encodings import Encoding
from tosa_core.accuracy_analysis.matching import Encoder
from tosa_core.accuracy_analysis.pairs import Pair, Relation
from tosa_core.graph.dtypes import Array

_PROBE_GAIN = 1.25
_CLOSE_FIT = 0.15  # in 255ths of the range


def derived_relations(pair: Pair, formulas: Sequence[tuple[float, Mapping[str, int]]]) -> list[Relation]:
    """From the layer's multipliers and bias. If they agree on its scale, it gets that one."""
    own, sources = pair.encoding, {each.tensor: each.encoding for each in pair.sources if each.encoding}
    if own is None or not formulas or any(name not in sources for _, exponents in formulas for name in exponents):
        return []
    relations = []
    for factor, exponents in formulas:
        powers: dict[Encoding, float] = collections.defaultdict(float, {own: 1})
        for name, exponent in exponents.items():
            powers[sources[name]] -= exponent
        relations.append(Relation(dict(powers), factor))
    errors = [each.error for each in relations if len(each.powers) > 1]
    if errors and not own.is_settled and max(errors) - min(errors) < 0.02:
        own.scale, own.origin = own.scale * math.exp(-errors[0]), "derived"
    if pair.weights and pair.weights.source and pair.weights.input_scale:
        relations.append(Relation({sources[pair.weights.source]: 1}, pair.weights.input_scale))
    return relations


def fitted_relations(pair: Pair, integers: Array, trial: Trial, encoder: Encoder) -> list[Relation]:
    """For a layer of one input that fits its float version closely, from how it fits at another scale of that input.

    A root or a reciprocal fits as well, and so only ties the two scales together. Most other functions show both.
    """
    own, source = pair.encoding, pair.sources[0]
    if not own or not source.encoding or len(pair.sources) > 1 or own.is_settled:
        return []
    steps = (own.limits[1] - own.limits[0]) / 255
    if (error := trial(source, source.encoding)[0] / steps) > _CLOSE_FIT:
        return []
    probed_error, values = trial(source, Correction(source, _PROBE_GAIN).applied())
    if probed_error / steps > 2 * _CLOSE_FIT + error and pair.has_table:
        return [Relation({own: 1}, own.scale), Relation({source.encoding: 1}, source.encoding.scale)]
    probed = encoder(integers, values)
    if not probed or probed_error / steps > _CLOSE_FIT:
        return []
    power = math.log(probed.scale / own.scale, _PROBE_GAIN)
    if abs(power - round(2 * power) / 2) > 0.05:
        return []
    power = round(2 * power) / 2
    return [Relation({own: 1, source.encoding: -power}, own.scale / source.encoding.scale**power)]
