"""Pairs every layer of the quantised graph with a float tensor, in order, on one sample.

A layer is compared with what the float operators make of the inputs that it really got. So it is recognised even where
the layers before it have lost everything.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tosa_core.accuracy_analysis.corrections import Correction, Trial, excess, find_correction
from tosa_core.accuracy_analysis.encodings import Encoding, file_encoding, fitted, sampled
from tosa_core.accuracy_analysis.matching import Candidate, Encoder, Match, best_match, candidates
from tosa_core.accuracy_analysis.pairs import Cursor, Network, Pair
from tosa_core.accuracy_analysis.relations import derived_relations, fitted_relations
from tosa_core.accuracy_analysis.scales import scale_formulas
from tosa_core.accuracy_analysis.topology import KEEP_SCALE, is_quantized, size_of
from tosa_core.accuracy_analysis.weights import Side, compare_weights
from tosa_core.arrays.conversion import caller_dtype
from tosa_core.arrays.quantization import integer_limits
from tosa_core.diffing.case import Values
from tosa_core.graph import Operator, Tensor
from tosa_core.graph.dtypes import Array, DType

_MOST_OPERATORS = 200  # in a layer, with the unpaired ones before it
_IMBALANCE_BY_CHANCE = 8  # in steps, since one sample need not reach the ends of a range
_SCALE_WITH_INPUT = frozenset({"AVG_POOL2D", "CONCAT", "MUL", "PRODUCT", "REDUCE_MAX", "REDUCE_SUM", "RESIZE", "SUB"})


class Pairing:
    """`pairs` has the inputs and then the layers. `pinned` are an earlier pairing's, with their scales solved."""

    def __init__(
        self, quantized: Network, reference: Network, inputs: Sequence[Pair], given: Values, pinned: Sequence[Pair] = ()
    ) -> None:
        self._quantized, self._reference = quantized, reference
        self._pinned = {each.tensor: each for each in pinned}
        self.pairs, self.unpaired = list(inputs), list[str]()
        self._inputs = list(inputs)
        self._paired = {quantized.by_name[each.tensor]: each for each in inputs}
        self._taken: set[Tensor] = set()
        self._values = {tensor.name: array.view(caller_dtype(tensor)) for tensor, array in given.items()}
        layers = quantized.layers()
        known = {*layers, *quantized.graph.inputs}
        self._readers: dict[str, set[Tensor]] = collections.defaultdict(set)  # the layers that have yet to read each
        for tensor in layers:
            for source in quantized.sources(quantized.between(known, tensor)):
                self._readers[source.name].add(tensor)
        for tensor, actual in zip(layers, Cursor(quantized, layers).values(given), strict=True):
            self._visit(tensor, actual)

    def _visit(self, tensor: Tensor, actual: Array) -> None:
        operators = self._quantized.between(self._paired, tensor)
        sources = self._quantized.sources(operators)
        pair = None
        if len(operators) <= _MOST_OPERATORS and all(each in self._paired for each in sources):
            with self._over_whole_table(tensor, actual, operators, sources) as probed:
                pair = self._by_structure(tensor, probed, operators, [self._paired[each] for each in sources])
            if pair and pair.encoding and probed is not actual:
                pair.encoding.extremes = None
        if pair := pair or self._by_name(tensor, actual):
            self.pairs.append(pair)
            self._paired[tensor], self._values[tensor.name] = pair, actual
            self._taken.add(self._reference.by_name[pair.reference])
        else:  # it becomes a part of the layers that read it
            self.unpaired.append(tensor.name)
        for source in sources:
            self._readers[source.name] -= {tensor}
            self._readers[source.name] |= set() if pair else self._readers[tensor.name]
        for each in (*sources, tensor):
            if not self._readers[each.name] and each in self._quantized.maker:
                self._values.pop(each.name, None)

    @contextlib.contextmanager
    def _over_whole_table(
        self, tensor: Tensor, actual: Array, operators: list[Operator], sources: list[Tensor]
    ) -> Iterator[Array]:
        """The layer's result, but a TABLE's on every input. The sample may reach only entries that are saturated."""
        source = sources[0]
        is_table = len(sources) == 1 and self._quantized.arithmetic(operators) == ["TABLE"]
        if not is_table or source.dtype not in (DType.INT8, DType.INT16) or source.unsigned or size_of(source) < 32:
            yield actual
            return
        own = self._values[source.name]
        least, greatest = source.dtype.limits
        least = 0 if source.dtype is DType.INT16 and own.min() >= 0 else least  # a root's table is half unused
        levels = np.linspace(least, greatest, min(512, own.size)).round().astype(own.dtype)
        self._values[source.name] = probe = np.resize(levels, own.shape)
        yield self._quantized.evaluate([tensor], {source: probe}, keep=False)[tensor].view(actual.dtype)
        self._values[source.name] = own

    def _known(self, sources: Sequence[Pair]) -> dict[Tensor, Array]:
        tensors = self._reference.by_name
        return {
            tensors[each.reference]: each.as_reference(self._values[each.tensor], tensors[each.reference])
            for each in sources
        }

    def _by_structure(
        self, tensor: Tensor, actual: Array, operators: list[Operator], sources: list[Pair]
    ) -> Pair | None:
        quantized, reference = self._quantized, self._reference
        starts = list(dict.fromkeys(reference.by_name[each.reference] for each in sources))
        among = candidates(quantized, operators, tensor, reference, starts, self._taken)
        varying = [each for each in operators if each.outputs[0] in quantized.varying]
        shares = all(each.kind in KEEP_SCALE or each.kind == "RESIZE" for each in varying) and not tensor.unsigned
        shared = sources[0].encoding if shares and is_quantized(tensor) else None
        if quantized.arithmetic(varying) in (["CONCAT"], ["SCATTER"]) and all(
            each.kind != "RESCALE" for each in varying
        ):
            _share_scale(sources)
        encoder = self._encoder(tensor, among, shared)
        known = self._known(sources) if among else {}
        match = best_match(actual, among, lambda other: reference.evaluate([other], known)[other], encoder)
        if match is None:
            return None
        pair = Pair(tensor.name, match.candidate.tensor.name, match.layout, match.encoding, sources)
        if pinned := self._pinned.get(tensor.name):
            pair.correction, pair.slack = pinned.correction, pinned.slack
        if not pair.encoding or shared:
            return pair
        kinds = quantized.arithmetic(operators)
        float_operators = (
            reference.between(known, match.candidate.tensor) if match.candidate.tensor not in known else []
        )
        known.clear()
        sides = Side(quantized, operators, quantized.constant), Side(reference, float_operators, reference.constant)
        pair.weights, pair.rescales = (
            compare_weights(*sides),
            any(each.kind in ("RESCALE", "TABLE") for each in varying),
        )
        if not pair.weights and _SCALE_WITH_INPUT.issuperset(kinds):
            pair.power = 1 + any(each.kind == "MUL" and each.inputs[0] is each.inputs[1] for each in float_operators)
        pair.has_table = "TABLE" in kinds
        formulas = scale_formulas(*sides, pair.weights) if kinds == reference.arithmetic(float_operators) else []
        trial = functools.partial(self._trial, pair, actual, encoder)
        self._check_sources(pair, actual, encoder, match, trial, bool(formulas))
        pair.relations = derived_relations(pair, formulas) or fitted_relations(pair, sampled(actual), trial, encoder)
        if pair.power and not pair.encoding.is_settled and any(each.is_guessed for each in sources):
            pair.encoding.origin = "guessed"
        return pair

    def _by_name(self, tensor: Tensor, actual: Array) -> Pair | None:
        """Where the graphs differ too much, an output or a named layer is compared with the float graph's own run."""
        reference, layer = self._reference, self._quantized.maker[tensor].layer
        is_output = tensor in self._quantized.graph.outputs
        others = [each for each in reference.graph.outputs if is_output and each not in self._taken]
        among = [Candidate(each, 0.01 * place, True) for place, each in enumerate(others)]
        named = [
            each
            for operator in reference.graph.operators
            if layer and operator.layer == layer
            for each in operator.outputs
        ]
        namesake = reference.last_of_layer(layer) if self._quantized.last_of_layer(layer) is tensor else None
        floats = (each for each in named if each.dtype.is_float and each in reference.varying)
        among += [Candidate(each, 0.5, each is namesake) for each in floats]
        among = [each for each in among if size_of(each.tensor) == size_of(tensor)]
        if not among:
            return None
        values = reference.evaluate([each.tensor for each in among], self._known(self._inputs), keep=False)
        match = best_match(actual, among, values.__getitem__, self._encoder(tensor, among, None))
        return Pair(tensor.name, match.candidate.tensor.name, match.layout, match.encoding) if match else None

    def _encoder(self, tensor: Tensor, among: Sequence[Candidate], shared: Encoding | None) -> Encoder:
        pinned = self._pinned.get(tensor.name)
        fixed = file_encoding(tensor) or shared or (pinned.encoding if pinned else None)
        if fixed and shared and np.allclose(fixed.ends, shared.ends, 0.01, 0):  # a file may name only the CLAMP's scale
            shared.scale, shared.origin, fixed = fixed.scale, fixed.origin, shared
        is_real = tensor.dtype.is_integer and any(each.tensor.dtype.is_float for each in among)
        if fixed or not is_real:
            return lambda integers, values: fixed
        written, read = self._quantized.zero_points(tensor)
        votes = collections.Counter([*read, *([] if written is None else [written])]).most_common()
        limits = integer_limits(tensor)

        def encoder(integers: Array, values: Array) -> Encoding:
            usual = None if is_quantized(tensor) and tensor.dtype.bits == 8 else 0
            if tensor.unsigned or not votes:
                return fitted(integers, values, usual, limits)
            own = fitted(integers, values, votes[0][0] if written is None else written, limits)
            # Where writer and reader disagree, the right zero point is the one that the range was calibrated for.
            shift = votes[0][0] - own.zero_point
            if shift and (votes[0][1] > 1 or _imbalance(own, shift) <= 2 * _imbalance(own, 0) + _IMBALANCE_BY_CHANCE):
                own.zero_point += shift
            return own

        return encoder

    def _trial(
        self, pair: Pair, actual: Array, encoder: Encoder, source: Pair, encoding: Encoding | None
    ) -> tuple[float, Array]:
        other, integers = self._reference.by_name[pair.reference], sampled(actual)
        sources = [replace(each, encoding=encoding) if each.owner is source.owner else each for each in pair.sources]
        expected = self._reference.evaluate([other], self._known(sources))[other]
        own = encoder(integers, values := sampled(pair.layout.back(expected, actual.shape)))
        return excess(integers, values, own) if own else math.inf, values

    def _check_sources(
        self, pair: Pair, actual: Array, encoder: Encoder, match: Match, trial: Trial, is_derived: bool
    ) -> None:
        """Gives a source the encoding at which this layer takes it, and then fits the layer again."""
        integers, weights, correction = sampled(actual), pair.weights, None
        first = next((each for each in pair.sources if weights and each.tensor == weights.source), pair.sources[0])
        has_guess = any(each.is_guessed for each in pair.sources)
        if weights and weights.input_scale:
            if first.encoding and not first.encoding.is_settled:
                correction = Correction(first, weights.input_scale / first.encoding.scale)
        elif weights and (not has_guess or weights.lacks_bias or weights.are_unrelated):
            return
        elif pair.encoding and (has_guess or not is_derived):
            error = excess(integers, match.values, pair.encoding)
            if error > (0.05 if pair.has_table or has_guess else 0.3):
                correction = find_correction(pair, actual, error, trial)
        if correction and first.encoding:
            correction.apply("bias" if weights and weights.input_scale else "fitted")
            is_slight = abs(correction.gain - 1) < 0.01 and not correction.shift
            match_values = match.values if is_slight else trial(first, first.encoding)[1]
            pair.encoding = encoder(integers, match_values)


def _share_scale(sources: Sequence[Pair]) -> None:
    """Tensors that are joined have one scale, so an input that is joined to a known tensor, as a cache is, has that."""
    known = next((each.encoding for each in sources if each.encoding and not each.is_guessed), None)
    for encoding in (each.encoding for each in sources if each.is_guessed and not each.sources):
        if known and encoding:
            encoding.scale, encoding.zero_point, encoding.origin = known.scale, known.zero_point, "derived"


def _imbalance(encoding: Encoding, shift: float) -> float:
    """How far the real values would lie from where calibration puts them, in steps, with the zero point shifted."""
    assert encoding.extremes is not None
    low, high = (value / encoding.scale + encoding.zero_point + shift for value in encoding.extremes)
    below, above = low - encoding.limits[0], encoding.limits[1] - high
    # The zeros of a ReLU lie at the very end of the range in every sample, so they tell far more.
    return 8 * abs(below) if encoding.extremes[0] == 0 else abs(below - above)
