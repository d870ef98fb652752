"""Lowers a graph operator by operator, and its loops and branches around that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tosa_core.graph import Graph, Operator
from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.host.snapshots import ConstantPages
from tosa_core.ir.expr import load
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.program import Branch, Loop, Program, Step
from tosa_core.ir.views import Buffer, View
from tosa_core.lowering.emitter import Emitter
from tosa_core.lowering.groups import find_groups, joined
from tosa_core.lowering.operators import (
    block_scaled,
    contractions,
    elementwise,
    fourier,
    indexing,
    layout,
    pooling,
    reductions,
    rescale,
)
from tosa_core.lowering.operators.arithmetic import Lowering


def lower_program(emitter: Emitter, graph: Graph) -> Program:
    emitter.operator = Operator("INPUT", [], graph.inputs)
    inputs = [emitter.allocate_result(tensor) for tensor in graph.inputs]
    state = [emitter.allocate_result(start) for start, _ in graph.state]
    for view in state:
        view.buffer.mutable = True
    outputs = []
    results = trampoline(_lower_graph(emitter, ConstantPages(graph), graph, inputs))
    for tensor, view in zip(graph.outputs, results, strict=True):
        emitter.operator = Operator("OUTPUT", [], [tensor])
        outputs.append(_in_memory(emitter, view))
    commit: list[Step] = []
    for place, (_, end) in zip(state, graph.state, strict=True):
        emitter.operator = Operator("OUTPUT", [], [end])
        if (view := emitter.view(end)) != place:
            view = _copy(emitter, view) if any(view.buffer is each.buffer for each in state) else view
            with emitter.block() as steps:
                emitter.store(place, load(view))
            commit += steps
    return Program([view.buffer for view in inputs], outputs, emitter.steps, [view.buffer for view in state], commit)


def _lower_graph(emitter: Emitter, pages: ConstantPages, graph: Graph, inputs: Sequence[View]) -> Recursive[list[View]]:
    caller = emitter.operator
    emitter.views.update(zip(graph.inputs, inputs, strict=True))
    for named, op in _operators(emitter, graph):
        emitter.operator = named
        yield from _lower_operator(emitter, pages, op)
    emitter.operator = caller
    return [emitter.view(tensor) for tensor in graph.outputs]


def _operators(emitter: Emitter, graph: Graph) -> Iterator[tuple[Operator, Operator]]:
    """The graph's operator that kernels are named for, and the one to lower. Groups wait for their CONCAT."""
    can_join = emitter.options.optimize and emitter.compilation.wants(FastPath.JOINED_GROUPS)
    groups = find_groups(graph) if can_join else {}
    waiting = {op for layers in groups.values() for layer in layers for op in layer}
    for op in (op for op in graph.operators if op not in waiting):
        layers = groups.get(op, [])
        if layers and (operators := joined(emitter, layers, op.outputs[0])):
            yield from zip((layer[0] for layer in layers), operators, strict=True)
        else:
            yield from ((each, each) for each in (*itertools.chain(*zip(*layers, strict=True)), op))


def _lower_operator(emitter: Emitter, pages: ConstantPages, op: Operator) -> Recursive[None]:
    def results() -> list[View]:
        if op.kind not in _CONTROL_FLOW:
            LOWERINGS[op.kind](emitter, op)
        return [emitter.views[tensor] for tensor in op.outputs]

    # Attributes go by their text where equality would merge 0.0 with -0.0.
    attributes = tuple((name, str(v) if isinstance(v, float) else v) for name, v in op.attributes.items())
    operands = tuple((tensor.dtype, emitter.parameter_view(tensor)) for tensor in op.inputs)
    same = (op.kind, attributes, operands, tuple((tensor.dtype, tensor.shape) for tensor in op.outputs))
    if op.kind in _CONTROL_FLOW and not emitter.has_computed(same):
        yield _CONTROL_FLOW[op.kind](emitter, pages, op)
    emitter.views.update(zip(op.outputs, emitter.once(same, results), strict=True))
    pages.release(sum(view.buffer.nbytes for _, view in operands if view.buffer.data is not None))


def _copy(emitter: Emitter, view: View) -> View:
    return emitter.compute(load(view), view.shape, view.buffer.dtype)


def _in_memory(emitter: Emitter, view: View) -> Buffer:
    return (view if view.is_whole and view.buffer.data is None else _copy(emitter, view)).buffer


def _cond_if(emitter: Emitter, pages: ConstantPages, op: Operator) -> Recursive[None]:
    condition, *operands = (emitter.view(tensor) for tensor in op.inputs)
    flag = _in_memory(emitter, condition)
    results = [emitter.allocate_result(tensor) for tensor in op.outputs]
    blocks = []
    for name in ("then_graph", "else_graph"):
        with emitter.block() as steps:
            views = yield from _lower_graph(emitter, pages, op.attributes[name], operands)
            for result, view in zip(results, views, strict=True):
                emitter.store(result, load(view))
        blocks.append(steps)
    emitter.steps.append(Branch(op, flag, *blocks))


def _while_loop(emitter: Emitter, pages: ConstantPages, op: Operator) -> Recursive[None]:
    body = op.attributes["body_graph"]
    # What the body hands on unchanged is no state, so weights stay constants.
    changing = [place for place, (a, b) in enumerate(zip(body.inputs, body.outputs, strict=True)) if a is not b]
    state = [emitter.view(tensor) for tensor in op.inputs]
    for place in changing:
        initial, state[place] = state[place], emitter.allocate_result(op.outputs[place])
        state[place].buffer.mutable = True
        emitter.store(state[place], load(initial))
    with emitter.block() as test:
        (answer,) = yield from _lower_graph(emitter, pages, op.attributes["cond_graph"], state)
        condition = _in_memory(emitter, answer)
    with emitter.block() as trip:
        results = yield from _lower_graph(emitter, pages, body, state)
        # A result that is a view of the state must be set aside before any state is overwritten.
        safe = [_copy(emitter, results[p]) if results[p].buffer.mutable else results[p] for p in changing]
        for place, view in zip(changing, safe, strict=True):
            emitter.store(state[place], load(view))
    emitter.steps.append(Loop(op, test, condition, trip))
    emitter.views.update(zip(op.outputs, state, strict=True))


_FAMILIES = (block_scaled, contractions, elementwise, fourier, indexing, layout, pooling, reductions, rescale)
LOWERINGS: dict[str, Lowering] = {kind: lowering for family in _FAMILIES for kind, lowering in family.LOWERINGS.items()}
_CONTROL_FLOW = {"COND_IF": _cond_if, "WHILE_LOOP": _while_loop}
