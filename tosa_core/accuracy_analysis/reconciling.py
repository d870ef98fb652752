"""Finds the scales that suit all layers together, and the layer to blame if there are none.

A fit hides a wrong multiplier: the tensor just seems to have another scale, as do all that follow from it, until a
bias, a table or a sum disagrees. Each layer's `Relation`s are linear in the logarithms of the scales, so they are
solved together. Where several layers could each explain a conflict, the one to blame leaves the ranges most like
calibrated ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding
from tosa_core.accuracy_analysis.pairs import Pair, Relation
from tosa_core.graph.dtypes import Array

# Scales that are found are this far out at most, so a smaller conflict is no sign of a fault.
FIT_ERROR = 0.05
_RELATION_ERROR = 0.012  # what one relation is out by, at worst
_MOST_FAULTS = 8
_RIDGE = 1e-8  # keeps a scale that nothing shows where it is
_CLOSE_CALL = 2.0  # in the units of `_Suspect.doubt`

Extremes = Mapping[Pair, tuple[float, float]]  # of each layer's values in the float model


class _Suspect(NamedTuple):
    """A layer, and those of its relations that one wrong constant would put out."""

    pair: Pair
    rows: list[int]
    doubt: float  # minus the logarithm of how likely that fault is


class _Blame(NamedTuple):
    suspect: _Suspect
    rival: Pair | None  # another layer that would explain the conflict nearly as well


def reconcile(pairs: Sequence[Pair], extremes: Callable[[], Extremes]) -> bool:
    """Sets the scales, and each layer's `slack` and `correction`. True if a scale or the blame has changed much."""
    relations = [(pair, each) for pair in pairs for each in pair.relations if _unknowns(each)]
    is_consistent = all(abs(each.error) <= FIT_ERROR for _, each in relations)
    has_guess = any(each.origin == "guessed" for _, relation in relations for each in relation.powers)
    changed = (has_guess or not is_consistent) and _solve(relations, extremes)
    for pair in pairs:
        errors = [each.error for each in pair.relations if _unknowns(each) and pair.encoding in each.powers]
        if errors and max(map(abs, errors)) <= FIT_ERROR:
            pair.slack = math.exp(sum(errors) / len(errors))
    return changed


def _unknowns(relation: Relation) -> list[Encoding]:
    return [each for each in relation.powers if each.origin not in ("file", "inputs")]


def _solve(relations: Sequence[tuple[Pair, Relation]], extremes: Callable[[], Extremes]) -> bool:
    encodings = list(dict.fromkeys(each for _, relation in relations for each in _unknowns(relation)))
    columns = {encoding: place for place, encoding in enumerate(encodings)}
    matrix, errors = np.zeros((len(relations), len(columns))), np.array([each.error for _, each in relations])
    for row, (_, relation) in enumerate(relations):
        for encoding in _unknowns(relation):
            matrix[row, columns[encoding]] = relation.powers[encoding]
    suspects, usages = _suspects(relations), functools.cache(lambda: _usages(encodings, extremes()))

    def solved(blamed: Sequence[_Blame]) -> tuple[Array, Array, Array]:
        """Each fault's size is one more unknown."""
        faults = (-1.0 * np.isin(np.arange(len(matrix)), each.suspect.rows) for each in blamed)
        wider = np.column_stack([matrix, *faults])
        inverse = np.linalg.inv(wider.T @ wider + _RIDGE * np.eye(wider.shape[1]))
        return wider, inverse @ wider.T, inverse.diagonal()

    def with_next_fault(blamed: list[_Blame]) -> list[_Blame]:
        wider, solver, _ = solved(blamed)
        changes = -solver @ errors
        if not (fitting := _explanations(suspects, wider, solver, errors + wider @ changes)):
            return blamed
        options = [(changes + size * solver[:, each.rows].sum(1))[: len(encodings)] for each, size in fitting]
        doubts = _unlike_calibration(usages() - np.array(options)) + [each.doubt for each, _ in fitting]
        best, *others = (fitting[place][0] for place in doubts.argsort() if doubts[place] < doubts.min() + _CLOSE_CALL)
        return [*blamed, _Blame(best, next((each.pair for each in others if each.pair is not best.pair), None))]

    blamed: list[_Blame] = []
    while len(blamed) < _MOST_FAULTS and (more := with_next_fault(blamed)) is not blamed:
        blamed = more
    for _ in range(len(blamed) if len(blamed) > 1 else 0):  # each is chosen again, now that the others are known
        blamed = with_next_fault(blamed[1:])
    _, solver, variances = solved(blamed)
    changes = -solver @ errors
    for (suspect, rival), size in zip(blamed, changes[len(encodings) :], strict=True):
        if abs(size) > FIT_ERROR:
            suspect.pair.correction = _in_words(suspect, relations, math.exp(size), rival)
    changed = bool(blamed) or bool(np.abs(changes).max() > FIT_ERROR)
    for encoding, change, variance in zip(encodings, changes, variances, strict=False):
        is_shown = variance * _RIDGE < 1e-4
        encoding.scale *= math.exp(change) if changed else 1
        encoding.is_solved = changed and (is_shown or encoding.origin != "guessed")
        if (is_shown and encoding.origin == "guessed") or (abs(change) > FIT_ERROR and encoding.origin == "bias"):
            encoding.origin = "derived"
    return changed


def _suspects(relations: Sequence[tuple[Pair, Relation]]) -> list[_Suspect]:
    """A layer's last multiplier is in all relations of its result. A bias or an operand's multiplier is in one."""
    results: dict[Pair, list[int]] = {}
    for row, (pair, relation) in enumerate(relations):
        if pair.encoding in relation.powers:
            results.setdefault(pair, []).append(row)

    def doubt(pair: Pair) -> float:
        """Weights are more to get wrong, a table less, and a layer without a multiplier has nothing."""
        if pair.weights:
            return -1.5 if pair.weights.are_sound and pair.weights.fill_range else -10
        return float(pair.has_table) if pair.rescales else 50

    whole = [_Suspect(pair, rows, doubt(pair)) for pair, rows in results.items()]
    # A table that fits its function at another scale is hardly that way by accident.
    parts = (_Suspect(pair, [row], doubt(pair) + 2 + 8 * pair.has_table) for row, (pair, _) in enumerate(relations))
    return whole + [each for each in parts if each.rows != results.get(each.pair)]


def _explanations(
    suspects: Sequence[_Suspect], matrix: Array, solver: Array, left: Array
) -> list[tuple[_Suspect, float]]:
    """Those that take away the most of the errors that are `left`, each with the logarithm of its wrong factor."""
    found = []
    for each in suspects:
        # This is how much of the fault other scales could not make up for.
        exposure = len(each.rows) - float(matrix[each.rows].sum(0) @ solver[:, each.rows].sum(1))
        if exposure > 1e-3:
            size = float(left[each.rows].sum()) / exposure
            found.append((each, size, size**2 * exposure))
    most = max((gain for _, size, gain in found if abs(size) > FIT_ERROR), default=0)
    least = max(0.97 * most - _RELATION_ERROR**2, _RELATION_ERROR**2)
    return [(each, size) for each, size, gain in found if gain >= least and abs(size) > FIT_ERROR]


def _usages(encodings: Sequence[Encoding], extremes: Extremes) -> Array:
    """The logarithm of the share of each range that the float values need, or NaN."""
    shares = {
        pair.encoding: pair.encoding.usage(ends) for pair, ends in reversed(list(extremes.items())) if pair.encoding
    }
    return np.array(
        [math.log(share) if 0 < (share := shares.get(each, 0)) < math.inf else np.nan for each in encodings]
    )


def _unlike_calibration(usages: Array) -> Array:
    """For each row, by how far the model's own ranges stray to either side of the usual one."""
    usages = usages[:, np.isfinite(usages).all(0)]
    if not usages.size:
        return np.zeros(len(usages))
    offsets = usages - min(float(np.median(usages)), 0)
    sides = (np.maximum(sign * offsets, 0) for sign in (1, -1))
    return np.asarray(sum(each.sum(1) / max(2 * each.clip(0, 1).mean(1).min(), 0.05) for each in sides))


def _in_words(suspect: _Suspect, relations: Sequence[tuple[Pair, Relation]], gain: float, rival: Pair | None) -> str:
    pair, powers = suspect.pair, relations[suspect.rows[0]][1].powers
    if pair.encoding not in powers:
        text = f"its {'bias' if pair.weights else 'function'} is for inputs of {1 / gain:.3g} times their scale"
    elif len(suspect.rows) < sum(pair.encoding in each.powers for each in pair.relations):
        operand = next((repr(each.tensor) for each in pair.sources if each.encoding in powers), "its constant")
        text = f"it takes {operand} at {gain:.3g} times its value"
    else:
        text = f"its values are {gain:.3g} times what the layers that read it expect"
    return text + (
        f". Without scales in the file, a fault in {rival.tensor!r} would look much the same" if rival else ""
    )
