"""Joins the groups of a grouped convolution.

TOSA has no such operator, so exporters write a SLICE, a CONV2D and often a RESCALE for each group, and then a CONCAT.
The joined operators check the same values, and a failure is located by running the graph as written.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tosa_core.graph import Graph, Operator, Tensor
from tosa_core.graph.dtypes import Array
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.views import View
from tosa_core.lowering.emitter import Emitter

# The same operator of every group, in the order of their channels.
Layer = Sequence[Operator]
# Of each operator that a group may have, the operands with a value for each output channel.
_BY_CHANNEL = {"CONV2D": (1, 2), "RESCALE": (1, 2), "CLAMP": ()}


def find_groups(graph: Graph) -> dict[Operator, list[Layer]]:
    """For each CONCAT of like convolutions that nothing else reads, the layers from those to it."""
    concats = [op for op in graph.operators if op.kind == "CONCAT" and op.attributes["axis"] == 3 and op.inputs[1:]]
    if not concats:
        return {}
    read = (tensor for op in graph.operators for tensor in op.inputs)
    uses = Counter([*read, *graph.outputs, *(end for _, end in graph.state)])
    makers = {op.outputs[0]: op for op in graph.operators if op.kind in _BY_CHANNEL and uses[op.outputs[0]] == 1}
    found = {}
    for concat in concats:
        parts, layers = concat.inputs, list[Layer]()
        while all(part in makers for part in parts) and len({_likeness(makers[part]) for part in parts}) == 1:
            layers.append([makers[part] for part in parts])
            if layers[-1][0].kind == "CONV2D":
                found[concat] = layers[::-1]
                break
            parts = [op.inputs[0] for op in layers[-1]]
    return found


def _likeness(op: Operator) -> str:
    """As text, since equality would merge 0.0 with -0.0."""
    return repr((op.kind, op.attributes, [(t.dtype, t.shape, t.block_size) for t in (*op.inputs, *op.outputs)]))


def joined(emitter: Emitter, layers: Sequence[Layer], result: Tensor) -> list[Operator] | None:
    """One operator for each layer, or None. The CONV2D's weights are as deep as one group."""
    first = layers[0][0]
    source = _side_by_side([emitter.view(op.inputs[0]) for op in layers[0]])
    if source is None or not all(_has_plain_parameters(emitter, layer) for layer in layers):
        return None
    channels = first.outputs[0].shape[3]
    if not emitter.compilation.takes(FastPath.JOINED_GROUPS, emitter.target.joins_groups(first)):
        return None
    operators, operand = [], _tensor(emitter, first.inputs[0], source)
    for layer in layers:
        inputs = [operand, *layer[0].inputs[1:]]
        for at in _BY_CHANNEL[layer[0].kind]:
            views = (emitter.parameter_view(op.inputs[at]) for op in layer)
            values = np.stack([view.broadcast((channels, *view.shape[1:])).array() for view in views])
            if values.ndim > 2 and first.outputs[0].dtype.is_integer:  # a zero would not hide a float's infinity
                values = _widened(values, emitter.parameter_view(first.inputs[4]).array(), emitter.target.lanes)
            inputs[at] = _tensor(emitter, inputs[at], View.of_array(np.concatenate(values)))
        operand = result if layer is layers[-1] else replace(layer[0].outputs[0], shape=result.shape)
        operators.append(replace(layer[0], inputs=inputs, outputs=[operand]))
    return operators


def _side_by_side(slices: Sequence[View]) -> View | None:
    """One view of all their channels, if each starts where the one before ends."""
    first, depth = slices[0], slices[0].shape[3]
    step = (slices[1].offset - first.offset) // depth
    whole = first.strided((*first.shape[:3], depth * len(slices)), (*first.strides[:3], step))
    return whole if step and all(whole.along(3, at * depth, depth) == each for at, each in enumerate(slices)) else None


def _has_plain_parameters(emitter: Emitter, layer: Layer) -> bool:
    """Whether they are all constants, and the zero points those of the first group."""
    for at in range(1, len(layer[0].inputs)):
        views = [emitter.parameter_view(op.inputs[at]) for op in layer]
        if any(view.buffer.data is None for view in views):
            return False
        if at not in _BY_CHANNEL[layer[0].kind] and len({view.array().tobytes() for view in views}) > 1:
            return False
    return True


def _widened(weights: Array, zero_point: Array, lanes: int) -> Array:
    """From [groups, channels, *taps, depth] to fewer groups that fill a vector, with zeros off the diagonal."""
    groups, channels, *taps, depth = weights.shape
    count = max((n for n in range(1, lanes // channels + 1) if groups % n == 0), default=1)
    wide = np.full((groups // count, count, channels, *taps, count, depth), zero_point.item(), weights.dtype)
    for at in range(count):
        wide[:, at, ..., at, :] = weights[at::count]
    return wide.reshape(groups // count, count * channels, *taps, count * depth)


def _tensor(emitter: Emitter, like: Tensor, view: View) -> Tensor:
    tensor = Tensor(like.name, like.dtype, view.shape)
    emitter.views[tensor] = view
    return tensor
