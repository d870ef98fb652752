"""Keeps plans on disk, so that a second start compiles nothing."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable

import llvmlite
import numpy as np

from tosa_codegen import cache, fingerprints
from tosa_core.contract.host_memory import Layout
from tosa_core.host.aligned import SLACK, aligned
from tosa_core.plugin import Array, Graph, Options
from tosa_jit_backend.llvm.compiler import Compiler
from tosa_jit_backend.runtime.driver import driver_source
from tosa_jit_backend.runtime.plan import Plan, Row, copy_with_slack
from tosa_jit_backend.runtime.structures import REFERENCE_COUNT_BYTES
from tosa_jit_backend.target import Machine

# All the code that decides a plan, once the graph is given. An import contract holds the planner to it.
_CORE_FOLDERS = "contract", "graph", "host", "ir", "lowering", "ops", "transforms"
PACKAGES = (*(f"tosa_core.{name}" for name in _CORE_FOLDERS), "tosa_codegen", "tosa_jit_backend")
# These are applied as a plan is loaded or run. Any other option is part of its key.
_LATE_OPTIONS = ("max_memory", "max_loop_trips", "device", "noisy_scratch", "shared_constants")
_LENGTH_BYTES = 8


def plan_for(graph: Graph, options: Options, machine: Machine) -> Plan:
    """From the disk cache if it is there, and then the lowering is not even imported."""
    key = _key(graph, options, machine)
    if key and (stored := cache.read(key)) is not None:
        return _sharing(_decoded(stored), options, copy_with_slack)  # a view would keep the whole entry alive
    with Compiler(machine) as compiler:
        compiler.add_object(driver_source(machine))  # LLVM starts up, and compiles this, during the import
        from tosa_jit_backend.planner import make_plan

        plan = make_plan(graph, options, machine, compiler)
    if key and fingerprints.of_packages(*PACKAGES):  # again, now that all the code has been imported
        cache.write(key, _encoded(plan))
    return _sharing(plan, options, lambda constant: constant)


def _sharing(plan: Plan, options: Options, keep: Callable[[Array], Array]) -> Plan:
    shared = options.shared_constants
    return plan._replace(constants=[shared.of(each, keep) for each in plan.constants]) if shared else plan


def _key(graph: Graph, options: Options, machine: Machine) -> str | None:
    constants = {tensor: tensor.data for each in graph.graphs() for tensor in each.tensors()}.values()
    if not cache.fits(sum(data.nbytes for data in constants if data is not None)):
        return None
    early = {name: repr(value) for name, value in vars(options).items() if name not in _LATE_OPTIONS}
    early["is_variant"] = repr(options.shared_constants is not None)
    ours = fingerprints.of_packages(*PACKAGES)
    parts = [
        ours,
        llvmlite.__version__,
        REFERENCE_COUNT_BYTES,
        type(machine).__qualname__,
        dataclasses.asdict(machine),
        early,
    ]
    return ours and json.dumps(["plan", *parts, fingerprints.of_graph(graph)], default=sorted)


def _encoded(plan: Plan) -> list[Array]:
    """The length of a JSON header, the header, and then each object and constant at an aligned place."""
    blobs = [*(np.frombuffer(code, np.uint8) for code in plan.objects), *plan.constants]
    sizes = [blob.size for blob in blobs]
    text = json.dumps([len(plan.objects), sizes, *plan[:-2]], default=int)
    header = np.frombuffer(len(text).to_bytes(_LENGTH_BYTES) + text.encode(), np.uint8)
    return [piece for blob in (header, *blobs) for piece in (blob, np.zeros(_room(blob.size) - blob.size, np.uint8))]


def _decoded(stored: Array) -> Plan:
    end = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES].tobytes())
    objects, sizes, layout, rows, *others = json.loads(stored[_LENGTH_BYTES:end].tobytes())
    blobs, start = [], _room(end)
    for size in sizes:
        blobs.append(stored[start : start + size])
        start += _room(size)
    code = [blob.tobytes() for blob in blobs[:objects]]
    return Plan._make((Layout(*layout), [Row(*row) for row in rows], *others, code, blobs[objects:]))


def _room(size: int) -> int:
    return aligned(size + SLACK)
