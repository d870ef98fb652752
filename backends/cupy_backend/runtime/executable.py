"""A graph on a device: one sample at a time, or in batches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tosa_core.contract.backend import StagedBatch
from tosa_core.ir import Compilation
from tosa_core.plugin import Array, Graph, KernelTime, Options, StatefulExecutable
from tosa_core.transforms.batching import batched
from tosa_cupy_backend.cuda.plan import Plan
from tosa_cupy_backend.devices.device import Device, Place
from tosa_cupy_backend.runtime.batches import IN_FLIGHT, Batches, batch_size
from tosa_cupy_backend.runtime.instance import Instance, Samples
from tosa_cupy_backend.runtime.runner import Runner
from tosa_cupy_backend.runtime.self_test import require_self_test
from tosa_cupy_backend.runtime.tuning import tuned
from tosa_cupy_backend.schedule.matrix_operands import PIECE_BYTES
from tosa_cupy_backend.schedule.scheduler import lower_for_card


class CudaExecutable(StatefulExecutable):
    stages_batches = True

    def __init__(self, graph: Graph, options: Options, device: Device) -> None:
        planner = functools.partial(_tested_plan, graph, options, device)
        plan = planner(1)
        self._single = Instance(graph, Runner(plan, device, options), 1)
        self._batches = Batches(graph, options, device, batch_size(plan, device, options), planner)
        variables = zip(plan.program.state, graph.state, strict=False)  # the program's own state follows the graph's
        self._state = [Place(buffer, tensor.dtype.numpy, tensor.shape) for buffer, (tensor, _) in variables]

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._single.start([inputs])
        return self._single.finish()[0]

    def commit(self) -> None:
        self._single.runner.commit()

    def rollback(self) -> None:
        self._single.runner.rollback()

    def read_state(self, index: int) -> Array:
        return self._single.runner.loaded.download(self._state[index])

    def write_state(self, index: int, array: Array) -> None:
        self._single.runner.loaded.upload(self._state[index], array)

    def fast_paths(self) -> Mapping[str, int]:
        return self._single.runner.plan.compilation.uses

    def batch_size(self) -> int:
        return self._batches.size * IN_FLIGHT if self._batches.size > 1 else 1

    def run_many(self, samples: Samples) -> list[Sequence[Any]]:
        is_batched = len(samples) > 1 and self._batches.size > 1 and self._batches.takes(len(samples))
        return self._batches.run(samples) if is_batched else super().run_many(samples)

    def staged_batches(self) -> contextlib.AbstractContextManager[Sequence[StagedBatch]]:
        return self._batches.borrowed()

    def profile(self, inputs: Sequence[Any]) -> list[KernelTime]:
        return self._single.runner.profile(self._single.placed([inputs]))


def _tested_plan(graph: Graph, options: Options, device: Device, samples: int) -> Plan:
    """The plan for so many samples at once, tuned if asked, whose templates have passed their self-test."""

    def planned(ranks: Iterable[int], chain_ranks: Iterable[int]) -> Plan:
        compilation = Compilation(options)
        program = lower_for_card(graph, compilation, device.card)
        program = batched(program, samples, PIECE_BYTES) if samples > 1 else program
        plan = Plan(program, device.card, compilation, samples, ranks, chain_ranks)
        options.require_memory(plan.size, f"graph {graph.name!r}")
        return plan

    plan = tuned(planned((), ()), planned, device)
    if device.needs_self_test:
        require_self_test(plan, device)
    return plan
