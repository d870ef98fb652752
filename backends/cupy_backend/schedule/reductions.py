"""Finds the reductions that a group of threads should share, and those long enough to need two kernels."""

from __future__ import annotations

import math

from tosa_core.ir import Compilation, FastPath, Kernel
from tosa_core.transforms.split_reductions import in_pieces

MIN_WINDOW = 32  # a smaller one is left to a single thread
WARP_WIDTH = 1024  # the longest row for one warp
MAX_HELD_WIDTH = 8192  # beyond this, a block's registers cannot hold a row
# A reduction across memory is shared out only where its outputs alone are too few to fill a card.
MIN_STRIDED_WIDTH, MAX_STRIDED_OUTPUTS = 256, 4096
MIN_SPLIT_WORK = 1 << 20
MIN_PIECES, MAX_PIECES = 4, 256
# How many outputs are wanted, and the fewest elements for each: where a block has each, and where a thread has.
ALONG_MEMORY, ACROSS_MEMORY = (512, 8192), (1 << 18, 32)


def runs_along_memory(kernel: Kernel) -> bool:
    """Whether the elements that the kernel's reductions take in turn are neighbours in memory."""
    inside = (node.view for node in kernel.nodes() if node.view and len(node.view.shape) > len(kernel.shape))
    return all(abs(view.strides[-1]) <= 1 for view in inside)


def suits_row_template(kernel: Kernel, samples: int, compilation: Compilation) -> bool:
    """Whether threads should share each row. That orders a float sum, so only one sample's share is considered."""
    width = math.prod(kernel.reduced)
    if width == 1 or any(node.op == "running_sum" for node in kernel.nodes()):
        return False
    if runs_along_memory(kernel):
        pays = len(kernel.reduced) == 1 or width >= MIN_WINDOW
    else:
        pays = width >= MIN_STRIDED_WIDTH and math.prod(kernel.shape) // samples <= MAX_STRIDED_OUTPUTS
    return compilation.takes(FastPath.ROW_TEMPLATE, pays)


def split_long_reduction(kernel: Kernel, compilation: Compilation) -> list[Kernel]:
    """Splits a large reduction with few outputs, so that its first part can fill a card."""
    is_forced = compilation.forces(FastPath.SPLIT_REDUCTION)
    if not kernel.reductions() or not compilation.wants(FastPath.SPLIT_REDUCTION, kernel.work >= MIN_SPLIT_WORK):
        return [kernel]
    if any(node.op in ("dot", "running_sum") for node in kernel.nodes()):
        return [kernel]
    outputs, least = ALONG_MEMORY if runs_along_memory(kernel) else ACROSS_MEMORY
    most = min(outputs // math.prod(kernel.shape), math.prod(kernel.reduced) // least, MAX_PIECES)
    counts = range(max(most, MIN_PIECES), 1, -1) if is_forced else range(most, MIN_PIECES - 1, -1)
    pieces = next((count for count in counts if kernel.reduced[0] % count == 0), None)
    compilation.count(FastPath.SPLIT_REDUCTION, pieces is not None)
    return in_pieces(kernel, pieces) if pieces else [kernel]
