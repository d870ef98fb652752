"""Decides which steps threads share, and in how many chunks. Costs are in multiply-adds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tosa_core.ir import Compilation, FastPath

WORTH_SHARING = 1 << 18
WORTH_WAKING = 1 << 21  # for the shared steps of a run together
WORTH_TRYING = 1 << 16  # in a brief run, which the driver times with and without threads
# The caller spends about this long on each thread that it hands a chunk to.
DEALING_COST = 1 << 12
# One chunk a thread keeps data in the same core from kernel to kernel. Long kernels take more, to even the load.
BALANCED_CHUNK_COST = 1 << 23
CHUNKS_A_THREAD = 4


def chunk_counts(
    steps: Sequence[tuple[int, int]], has_loops: bool, is_brief: bool, compilation: Compilation
) -> list[int]:
    """From each step's cost and number of tasks."""
    sharing, waking = (WORTH_TRYING, 4 * WORTH_TRYING) if is_brief else (WORTH_SHARING, WORTH_WAKING)
    threads, is_forced = compilation.options.threads, compilation.forces(FastPath.THREADS)
    counts = [_chunks(WORTH_WAKING if is_forced else cost, tasks, threads) for cost, tasks in steps]
    costs = [cost for (cost, _), count in zip(steps, counts, strict=True) if count > 1]
    large = sum(cost for cost in costs if cost >= sharing)
    if not compilation.wants(FastPath.THREADS, large >= waking or has_loops):
        return [1] * len(steps)
    # Among large steps a small one is shared too: on one core, it would fetch its data from the others.
    if large < sum(cost < sharing for cost in costs) * sharing and not is_forced:
        counts = [count if cost >= sharing else 1 for (cost, _), count in zip(steps, counts, strict=True)]
    compilation.count(FastPath.THREADS, sum(count > 1 for count in counts))
    return counts


def _chunks(cost: int, tasks: int, threads: int) -> int:
    """Fewer than the threads, or a multiple of them."""
    each = min(cost // (threads * BALANCED_CHUNK_COST) + 1, CHUNKS_A_THREAD) if threads > 1 else 1
    chunks = min(tasks, math.isqrt(cost // DEALING_COST), threads * each)
    return max(chunks - (chunks % threads if chunks > threads else 0), 1)
