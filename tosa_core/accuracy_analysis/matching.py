"""Finds the float tensor that one quantised layer stands for, by structure, by name and by values."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding, Layout, layouts, sampled, unexplained
from tosa_core.accuracy_analysis.topology import MOVES, Topology, arithmetic, size_of
from tosa_core.graph import Operator, Tensor
from tosa_core.graph.dtypes import Array

# A TABLE may stand for this many float operators, as in a GELU that is written out.
_OPERATORS_IN_A_TABLE = 24
# Shares of a tensor's variance left unexplained: one that ends the search, and one that outweighs the structure.
_GOOD_MATCH, _CLOSE_MATCH = 0.05, 0.003
_NAME_ALONE = 2  # the doubts about a tensor that has the name but not the structure

Encoder = Callable[[Array, Array], Encoding | None]  # from samples of the integers and of the real values


class Candidate(NamedTuple):
    tensor: Tensor
    doubts: float  # how much speaks against it before any value is seen; each whole one costs a tenfold error
    is_alike: bool  # in structure or in name, so that it stands even if the layer is badly damaged


class Match(NamedTuple):
    candidate: Candidate
    layout: Layout
    encoding: Encoding | None
    unexplained: float
    values: Array  # a sample of the float tensor's

    @property
    def cost(self) -> float:
        return math.log10(self.unexplained + 1e-4) + self.candidate.doubts


def candidates(
    quantized: Topology,
    layer: Sequence[Operator],
    tensor: Tensor,
    reference: Topology,
    starts: Sequence[Tensor],
    taken: Container[Tensor],
) -> list[Candidate]:
    """The float tensors that follow from `starts`, the layer's inputs, by about as much work as the layer does."""
    kinds, following = quantized.arithmetic(layer), quantized.next_arithmetic(tensor)
    most = len(kinds) + 2 + _OPERATORS_IN_A_TABLE * ("TABLE" in kinds)
    name, is_output = quantized.maker[tensor].layer, tensor in quantized.graph.outputs
    is_rectified = quantized.zero_points(tensor)[0] == tensor.dtype.limits[0] if tensor.dtype.is_integer else False
    namesake = _namesake(quantized, tensor, reference, starts)
    found = [Candidate(namesake, _NAME_ALONE, True)] if namesake else []
    for other, operators in _reachable(reference, starts, most, kinds.count("PRODUCT")):
        maker, other_kinds = reference.maker.get(other), arithmetic(operators)
        ends = other in reference.graph.outputs
        if size_of(other) != size_of(tensor) or other_kinds.count("PRODUCT") != kinds.count("PRODUCT"):
            continue
        if operators and (
            set(reference.sources(operators)) != set(starts)
            or (operators[-1].kind in MOVES and not ends and other.shape != tensor.shape)
        ):
            continue
        if (not operators and len(starts) > 1) or not (other.dtype.is_float or (ends and is_output)):
            continue
        other_following = reference.next_arithmetic(other)
        same = other_kinds == kinds or ("TABLE" in kinds and bool(other_kinds))
        leads_on = bool(other_following) if "TABLE" in following else other_following >= following
        leads_on = leads_on and (bool(following) or not other_following or ends)
        is_named_alike = bool(name and maker and maker.layer == name)
        is_folded = is_rectified and reference.clamped_to(other)[0] == 0  # the RESCALE then does the ReLU's work too
        clamps = [any(each.kind == "CLAMP" for each in some) for some in (layer, operators)]
        doubts: float = (not same) + (not leads_on) + (is_output and not ends) + is_folded + (clamps == [True, False])
        doubts += 0.3 * (other in taken and bool(operators)) - 0.5 * is_named_alike + 0.01 * len(operators)
        doubts += (_NAME_ALONE + 1) * (is_named_alike and namesake not in (None, other))  # it is only a part of that
        found.append(Candidate(other, doubts, (same and leads_on) or (is_output and ends)))
    return found


def _namesake(quantized: Topology, tensor: Tensor, reference: Topology, starts: Sequence[Tensor]) -> Tensor | None:
    """If the tensor ends a named layer, the end of that layer in the float graph, provided that it has those inputs."""
    name = quantized.maker[tensor].layer
    other = reference.last_of_layer(name) if quantized.last_of_layer(name) is tensor else None
    if not other or not other.dtype.is_float or size_of(other) != size_of(tensor) or other in starts:
        return None
    return other if set(reference.sources(reference.between(starts, other))) == set(starts) else None


def _reachable(
    graph: Topology, starts: Sequence[Tensor], most: int, most_products: int
) -> Iterator[tuple[Tensor, list[Operator]]]:
    """Each tensor that follows from the starts alone, in order, with the varying operators that lead to it."""
    leading: dict[Tensor, frozenset[Operator]] = dict.fromkeys(starts, frozenset())
    yield from ((tensor, []) for tensor in leading)
    waiting = sorted({graph.place[reader] for tensor in starts for reader in graph.readers[tensor]})
    while waiting:
        operator = graph.graph.operators[heapq.heappop(waiting)]
        operands = [tensor for tensor in operator.inputs if tensor in graph.varying]
        if not all(tensor in leading for tensor in operands) or any(each in leading for each in operator.outputs):
            continue
        operators = frozenset({operator}).union(*(leading[tensor] for tensor in operands))
        kinds = arithmetic(operators)
        if len(kinds) > most or kinds.count("PRODUCT") > most_products:
            continue
        for tensor in operator.outputs:
            leading[tensor] = operators
            yield tensor, sorted(operators, key=graph.place.__getitem__)
            for reader in graph.readers[tensor]:
                heapq.heappush(waiting, graph.place[reader])


def best_match(
    actual: Array, among: Sequence[Candidate], value_of: Callable[[Tensor], Array], encoder: Encoder
) -> Match | None:
    """Of equally good ones, the first. None if neither the values nor the structure match."""
    best: Match | None = None
    integers = sampled(actual)
    for candidate in sorted(among, key=lambda each: each.doubts):
        if best and best.unexplained < _GOOD_MATCH and candidate.doubts > best.candidate.doubts + 0.9:
            break
        expected = value_of(candidate.tensor)
        for place, layout in enumerate(layouts(actual.shape, expected.shape)):
            values = sampled(layout.back(expected, actual.shape))
            encoding = encoder(integers, values)
            real = (encoding.real(integers), encoding.clipped(values, 0.5)) if encoding else (integers, values)
            share = unexplained(*real)
            match = Match(candidate, layout, encoding, share, values)
            is_alike = candidate.is_alike and (not place or share < 0.5)
            is_credible = is_alike or (share < 0.25 and _mostly_agree(*real, encoding))
            if is_credible and (best is None or match.cost < best.cost - 0.005):
                best = match
            if share < 0.5:
                break
    return best


def _mostly_agree(actual: Array, expected: Array, encoding: Encoding | None) -> bool:
    """Apart from rounding, saturation and a few bad channels."""
    errors = np.abs(actual - encoding.clipped(expected)) - encoding.scale / 2 if encoding else np.abs(actual - expected)
    return bool(max(float(np.quantile(errors, 0.85)), 0) ** 2 <= _CLOSE_MATCH * expected.var())
