"""Works out a layer's scale from its inputs' scales and its own multipliers, which is exact where a fit drifts."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.topology import KEEP_SCALE, PRODUCTS
from tosa_core.accuracy_analysis.weights import Side, Weights
from tosa_core.graph import Operator, Tensor
from tosa_core.graph.dtypes import Array

_LINEAR = KEEP_SCALE | {"ABS", "ADD", "AVG_POOL2D", "CONCAT", "MAXIMUM", "MINIMUM", "NEGATE", "REDUCE_SUM", "SUB"}
# A constant of fewer values fits at any scale, even if it was rounded badly or stands in for a mask's infinity.
_LEAST_ADDEND_LEVELS = 16
_MOST_FORMULAS = 64


class Formula(NamedTuple):
    """A scale: the factor times the scale of each source. A square names its source twice."""

    factor: Array  # one, or one for each channel
    sources: tuple[Tensor, ...]

    def times(self, factor: Array | float) -> Formula:
        return Formula(self.factor * factor, self.sources)


def scale_formulas(quantized: Side, reference: Side, weights: Weights | None) -> list[tuple[float, Mapping[str, int]]]:
    """The last result's scale, as a factor and a power of each named source's, if the two sides do the same arithmetic.

    A sum has one for each operand, and they agree if it is sound. There are none if an operator hides the scale.
    """
    topology = quantized.topology
    formulas = {each: [Formula(np.array(1.0), (each,))] for each in topology.sources(quantized.operators)}
    found = []
    with np.errstate(all="ignore"):
        for operator in (each for each in quantized.operators if each.outputs[0] in topology.varying):
            operands = [formulas.get(each, []) for each in operator.inputs if each in topology.varying]
            results = _of_result(operator, operands, quantized, reference, weights) if all(operands) else []
            formulas[operator.outputs[0]] = results[:_MOST_FORMULAS]
        for factors, sources in formulas[quantized.operators[-1].outputs[0]]:
            if (usable := factors[(factors > 1e-30) & (factors < 1e30)]).size:
                found.append((float(np.median(usable)), collections.Counter(each.name for each in sources)))
    return list(found)


def _of_result(
    operator: Operator, operands: Sequence[list[Formula]], quantized: Side, reference: Side, weights: Weights | None
) -> list[Formula]:
    kind, is_varying = operator.kind, [each in quantized.topology.varying for each in operator.inputs]
    if kind == "RESCALE" and not any(is_varying[1:]):
        multiplier, shift = (quantized.constant(each).astype(np.float64) for each in operator.inputs[1:3])
        fitting = (each for each in operands[0] if each.factor.size in (1, multiplier.size) or multiplier.size == 1)
        return [each.times(np.exp2(shift) / multiplier) for each in fitting]
    if kind == "SCATTER" and all(is_varying):
        return [*operands[0], *operands[2]]
    if kind in _LINEAR:
        has_addend = kind in ("ADD", "SUB") and len(operands) == 1
        addend = _constant_scale(operator, quantized, reference, _LEAST_ADDEND_LEVELS) if has_addend else None
        return [*itertools.chain(*operands), *([Formula(np.array(addend), ())] if addend else [])]
    if kind in PRODUCTS and len(operands) == 1:
        return [each.times(np.array(weights.scales)) for each in operands[0]] if weights else []
    if kind not in PRODUCTS and (kind != "MUL" or is_varying[2]):
        return []
    gain = 2.0 ** quantized.constant(operator.inputs[2]).item() if kind == "MUL" else 1
    if len(operands) == 1:
        factor = _constant_scale(operator, quantized, reference, 1)
        return [each.times(factor * gain) for each in operands[0]] if factor else []
    others = [each for each in operands[1] if each.factor.size == 1]
    return [Formula(a.factor * b.factor * gain, a.sources + b.sources) for a in operands[0] for b in others]


def _constant_scale(operator: Operator, quantized: Side, reference: Side, levels: int) -> float | None:
    """Of an operator's constant operand, from the float graph's constant, if it has so many levels."""
    constants = [
        tensor
        for each in reference.operators
        if each.kind == operator.kind and each.outputs[0] in reference.topology.varying
        for tensor in each.inputs[:2]
        if tensor not in reference.topology.varying
    ]
    if len(constants) != 1:
        return None
    own = next(tensor for tensor in operator.inputs[:2] if tensor not in quantized.topology.varying)
    integers, floats = (
        side.constant(each).astype(np.float64).ravel() for side, each in ((quantized, own), (reference, constants[0]))
    )
    if integers.size != floats.size or not integers.any() or np.unique(integers[:4096]).size < levels:
        return None
    scale = float((integers @ floats) / (integers @ integers))
    return scale if np.sum((integers * scale - floats) ** 2) < 0.01 * (floats @ floats) else None
