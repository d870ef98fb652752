"""A compiled graph as numbers and bytes, with no addresses: all that is needed to run it, and what the cache keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tosa_core.contract.host_memory import Layout
from tosa_core.host.aligned import SLACK, aligned_zeros
from tosa_core.plugin import Array, Graph, Operator
from tosa_jit_backend.runtime.structures import StepKind

BRIEF_COST = 1 << 25  # in multiply-adds
UNCOPIED_BYTES = 1 << 15


class Row(NamedTuple):
    """One step of the driver's table, and what errors and profiles say of it."""

    kind: int  # a StepKind
    symbol: str = ""
    operands: int = 0  # where its own start among the plan's. A JUMP_UNLESS has one, its flag
    extent: int = 0  # a call's number of tasks, or a jump's target
    chunks: int = 1
    cost: int = 0
    first_task: int = 0
    label: str = ""
    operators: tuple[int, ...] = ()  # places in `named_operators`
    checks: tuple[tuple[int, str, bool], ...] = ()  # each one's operator, rule, and whether it is an ERROR_IF
    work: Sequence[Any] = ()  # the fields of a call's KernelWork, which the cache gives back as a list


class Plan(NamedTuple):
    layout: Layout
    rows: list[Row]
    endings: list[int]  # the rows at which the commit and the rollback start
    # An area and a byte in it. Area 0 is the arena, the constants follow, and then the `borrowed`.
    operands: list[tuple[int, int]]
    borrowed: list[int]  # the inputs and then outputs, by number, that kernels can use wherever they lie
    scratch: int  # where in the arena the first thread's scratch memory starts
    scratch_pitch: int
    fast_paths: dict[str, int]
    objects: list[bytes]  # machine code: the driver's, and then the kernels'
    constants: list[Array]  # of bytes, each with SLACK more that can be read


def named_operators(graph: Graph) -> list[Operator]:
    """The graph's own, and those that the lowering makes up for copies to its outputs and its state."""
    results = (*graph.outputs, *(end for _, end in graph.state))
    return [*graph.all_operators(), *(Operator("OUTPUT", [], [tensor]) for tensor in results)]


def with_slack(data: Array) -> Array:
    """Kernels may read past the end of a constant, so it is copied unless it lies within a longer array.

    A small one is always copied, lest it keep a large part of the model's file in memory.
    """
    base = data.base
    if (
        data.nbytes >= UNCOPIED_BYTES
        and isinstance(base, np.ndarray)
        and byte_bounds(data)[1] + SLACK <= byte_bounds(base)[1]
    ):
        return data.view(np.uint8)
    return copy_with_slack(data)


def copy_with_slack(data: Array) -> Array:
    copy = aligned_zeros(data.nbytes + SLACK)[: data.nbytes]
    copy[:] = data.view(np.uint8)
    return copy


def is_brief(rows: Sequence[Row]) -> bool:
    """Whether the gain from threads depends on where the system has put them, so that the driver must try both ways.

    The time of a loop would say nothing of that.
    """
    return sum(row.cost for row in rows) < BRIEF_COST and not any(row.kind == StepKind.TRIP for row in rows)
