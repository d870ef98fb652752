"""Compares a layer's integer weights and bias with the float ones."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.topology import CONVOLUTIONS, KEEP_SCALE, PRODUCTS, Topology
from tosa_core.graph import Operator, Tensor
from tosa_core.graph.dtypes import Array

# Noise in weights, as a share of their energy: the most that 8 bits leave, and more than any quantiser does.
SOUND_NOISE, UNRELATED_NOISE = 0.001, 0.3
_LEAST_BIAS = 30  # a smaller integer is too coarse to tell a scale by


class Weights(NamedTuple):
    noise: list[float]  # in each output channel, as a share of its weights' energy
    levels: list[int]  # how many values each channel's weights take
    scales: list[float]  # NaN where the weights are too far from the float ones to tell
    input_scale: float | None  # the bias is in units of this times the weights' scale, so it tells it
    source: str | None  # the tensor that has that scale
    fill_range: bool  # as a quantiser makes them
    lacks_bias: bool  # although the float layer has one

    @property
    def are_sound(self) -> bool:
        return statistics.median(self.noise) <= SOUND_NOISE

    @property
    def are_unrelated(self) -> bool:
        return statistics.median(self.noise) > UNRELATED_NOISE


class Side(NamedTuple):
    topology: Topology
    operators: Sequence[Operator]
    constant: Callable[[Tensor], Array]  # evaluates a tensor that does not depend on the inputs


def compare_weights(quantized: Side, reference: Side) -> Weights | None:
    """None unless each has one product with constant weights, of the same shape."""
    own, other = _parameters(quantized), _parameters(reference)
    if own is None or other is None or own[0].shape != other[0].shape:
        return None
    (integers, bias), (floats, float_bias) = own, other
    products, energies, float_energies = (
        np.einsum("ij,ij->i", a, b, dtype=np.float64)
        for a, b in ((integers, floats), (integers, integers), (floats, floats))
    )
    with np.errstate(all="ignore"):
        scales = products / energies
        noise = np.where(float_energies > 0, 1 - np.nan_to_num(scales * products) / float_energies, 0).clip(0, 1)
        input_scale, fill_range = None, np.abs(integers).max() + 1 in (8, 9, 128, 129, 32768, 32769)
        if bias is not None and float_bias is not None and bias.shape == float_bias.shape == scales.shape:
            implied = (float_bias / (bias * scales))[(np.abs(bias) >= _LEAST_BIAS) & (noise < 0.01) & (scales > 0)]
            middle = float(np.median(implied)) if implied.size >= min(3, scales.size) else 0
            if middle > 0 and fill_range and np.median(np.abs(implied / middle - 1)) < 0.01:
                input_scale = middle
    integers.sort()
    source = _multiplied_source(quantized)
    return Weights(
        noise.tolist(),
        (1 + np.count_nonzero(np.diff(integers), axis=1)).tolist(),
        np.where(noise < UNRELATED_NOISE, scales, np.nan).tolist(),
        input_scale if source else None,
        source,
        fill_range,
        bias is not None and float_bias is not None and not bias.any() and bool(np.abs(float_bias).max() > 1e-3),
    )


def _multiplied_source(side: Side) -> str | None:
    """The layer's input that its product reads, if nothing scales it on the way. A residual may be another input."""
    makers = {tensor: each for each in side.operators for tensor in each.outputs if tensor in side.topology.varying}
    tensor = next(each for each in makers.values() if each.kind in PRODUCTS).inputs[0]
    while tensor in makers and makers[tensor].kind in KEEP_SCALE:
        tensor = makers[tensor].inputs[0]
    return None if tensor in makers else tensor.name


def _parameters(side: Side) -> tuple[Array, Array | None] | None:
    """The weights with a row for each output channel, and the bias."""
    varying = side.topology.varying
    products = [each for each in side.operators if each.kind in PRODUCTS and each.inputs[0] in varying]
    if len(products) != 1 or not varying.isdisjoint(products[0].inputs[1:]):
        return None
    (operator,) = products
    weights = (
        side.constant(operator.inputs[1]).astype(np.float32)
        - side.constant(operator.inputs[-1]).astype(np.float32).item()
    )
    if operator.kind == "DEPTHWISE_CONV2D":
        weights = weights.reshape(weights.shape[0] * weights.shape[1], -1).T
    elif operator.kind not in CONVOLUTIONS:
        weights = np.moveaxis(weights, -1 if operator.kind == "MATMUL" else -2, 0)
    bias = side.constant(operator.inputs[2]).astype(np.float64) if operator.kind in CONVOLUTIONS else None
    return weights.reshape(len(weights), -1), bias
