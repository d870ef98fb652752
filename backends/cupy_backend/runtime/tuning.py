"""If asked to, times each tiling of a plan's products and each layout of its chains, and remembers the fastest.

A chain is also timed as the separate launches that it stands for, since fusion can lose.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Sequence

from tosa_codegen.cache import cached
from tosa_core.ir import Computation
from tosa_cupy_backend.cuda.plan import APART, Plan
from tosa_cupy_backend.devices.device import Device
from tosa_cupy_backend.multipliers import MAX_TILINGS
from tosa_cupy_backend.runtime.timing import kernel_seconds

TUNE_VARIABLE = "TOSA_CORE_CUDA_TUNE"

Planner = Callable[[Iterable[int], Iterable[int]], Plan]  # of a Plan's `ranks` and `chain_ranks`


def tuned(plan: Plan, planned: Planner, device: Device) -> Plan:
    if os.environ.get(TUNE_VARIABLE, "0") in ("", "0") or not plan.products:
        return plan

    def fastest() -> bytes:
        apart = (planned(itertools.repeat(rank), itertools.repeat(APART)) for rank in range(MAX_TILINGS))
        ranks = _least([product_seconds(each, device) for each in apart])
        joined = (planned(ranks, itertools.repeat(rank)) for rank in range(APART + 1) if plan.chains)
        return ranks + _least([chain_seconds(each, device) for each in joined])

    sources = (launch.source.complete() for launch in plan.launches.values())
    ranks = cached("\n".join(("tuning", device.identity, plan.card.arch, *sources)), fastest)
    return planned(ranks[: len(plan.products)], ranks[len(plan.products) :]) if any(ranks) else plan


def product_seconds(plan: Plan, device: Device) -> list[float]:
    """For a plan whose chains are all apart."""
    return _seconds(plan, device, ([kernel] for kernel in plan.products))


def chain_seconds(plan: Plan, device: Device) -> list[float]:
    """The time of each chain, or of all its members where they are apart."""
    return _seconds(plan, device, ([chain] if chain in plan.launches else chain.members for chain in plan.chains))


def _seconds(plan: Plan, device: Device, groups: Iterable[Sequence[Computation]]) -> list[float]:
    """Times launches on whatever the memory holds, which is safe, since no access relies on a value."""
    loaded = device.load(plan)
    return [sum(kernel_seconds(loaded, kernel, device) for kernel in group) for group in groups]


def _least(by_rank: list[list[float]]) -> bytes:
    return bytes(times.index(min(times)) for times in zip(*by_rank, strict=True))
