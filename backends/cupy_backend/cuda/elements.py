"""The generic kernel: each thread has a few elements to itself, and walks their reductions in order."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tosa_core.ir import Compilation, FastPath, Kernel, View
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.code import Code, Launch
from tosa_cupy_backend.cuda.depthwise import add_window, depthwise_dot
from tosa_cupy_backend.cuda.lanes import VECTOR_BYTES, Lanes
from tosa_cupy_backend.cuda.totals import Totals
from tosa_cupy_backend.schedule.chain_layouts import ChainLayout
from tosa_cupy_backend.schedule.members import LEAST_LANES
from tosa_cupy_backend.schedule.relocation import SECTOR_BYTES

THREADS = 128
# Bounds on what a thread does at once, which decide its registers and the time to compile it.
MAX_UNROLLED_NODES = 1024
MAX_TOTALS = 8
MAX_UNROLLED_TAPS = 32
MAX_NEIGHBOURS = 7
BUSY_THREADS = 512  # on each multiprocessor


def render_elements(kernel: Kernel, card: Card, compilation: Compilation) -> Launch:
    spare = math.prod(kernel.shape) // (card.multiprocessors * BUSY_THREADS)  # elements that a thread can take on
    lanes = _lane_count(kernel, spare)
    kernel = _tiled(kernel, lanes, compilation)
    code = Code(kernel)
    neighbours = _neighbour_count(kernel, spare // lanes, compilation)
    count = math.prod(kernel.shape) // (neighbours * lanes)
    threads = min(THREADS, -(-count // 32) * 32)
    code.line(f"const Count thread = (Count)blockIdx.x * {threads} + threadIdx.x;")
    code.line(f"if (thread >= {count}) return;")
    steps = [*[1] * len(kernel.shape), neighbours, lanes][-len(kernel.shape) :]
    at = code.coordinates("thread", [side // step for side, step in zip(kernel.shape, steps, strict=True)])
    at[-1] = at[-1] if lanes == 1 or at[-1] == "0" else code.define("Index", f"{at[-1]} * {lanes}", "at")
    with _each_neighbour(code, at, neighbours):
        _render_outputs(code, kernel, at, lanes, compilation)
    return code.launch("elements", -(-count // threads), threads)


def write_chained_elements(code: Code, kernel: Kernel, layout: ChainLayout, compilation: Compilation) -> None:
    """The block's threads go through its rows together. A thread's neighbours are all within the block."""
    *outer, width = kernel.shape
    spare = layout.rows * width // layout.threads
    lanes = _lane_count(kernel, max(spare, LEAST_LANES))
    neighbours = _neighbour_count(kernel, spare // lanes, compilation, math.gcd(layout.used_rows, layout.batch_rows))
    across = width // lanes
    code.line("#pragma unroll 1")
    with code.block(f"for (u32 item = threadIdx.x; item < count / {neighbours} * {across}; item += {layout.threads})"):
        group = code.define("Count", f"first / {neighbours} + item / {across}", "group")
        at = code.coordinates(group, [*outer[:-1], *(side // neighbours for side in outer[-1:])])
        at.append(code.define("Index", f"item % {across} * {lanes}", "at"))
        with _each_neighbour(code, at, neighbours) as neighbour:
            code.line(
                f"[[maybe_unused]] const u32 slot = item / {across} * {neighbours} + {neighbour}, own_slot = slot;"
            )
            _render_outputs(code, kernel, at, lanes, compilation)


@contextlib.contextmanager
def _each_neighbour(code: Code, at: list[str], neighbours: int) -> Iterator[str]:
    """Turns the last coordinate but one from that of a thread's neighbours into each one's own."""
    with code.loop("neighbour", neighbours) as neighbour:
        if neighbours > 1:
            at[-2] = code.define("Index", f"{at[-2]} * {neighbours} + {neighbour}", "at")
        yield neighbour


def _render_outputs(code: Code, kernel: Kernel, at: list[str], lanes: int, compilation: Compilation) -> None:
    totals = Totals(code, kernel, lanes)
    if (dot := depthwise_dot(kernel, lanes)) is not None and compilation.takes(FastPath.DEPTHWISE_TEMPLATE):
        add_window(code, dot, at, lanes, totals.names[dot])
    elif kernel.reduced:
        with contextlib.ExitStack() as loops:
            taps = [
                loops.enter_context(code.loop(f"k{axis}", side, _unrolling(kernel, axis)))
                for axis, side in enumerate(kernel.reduced)
            ]
            totals.add(Lanes(code, at + taps, len(at) - 1, lanes, totals.names))
    checks = [check for check in kernel.checks if not check.inside]
    Lanes(code, at, len(at) - 1, lanes, totals.names).finish(kernel.stores, checks)


def _unrolling(kernel: Kernel, axis: int) -> int | None:
    if math.prod(kernel.reduced[axis:]) <= MAX_UNROLLED_TAPS:
        return None
    return 4 if axis == len(kernel.reduced) - 1 else 1


def _variable_views(kernel: Kernel) -> list[View]:
    """The views of buffers that are not constant, which are what costs memory traffic."""
    return [n.view for n in kernel.nodes() if n.view and n.view.buffer.size and n.view.buffer.data is None]


def _lane_count(kernel: Kernel, spare: int) -> int:
    sizes = [view.buffer.dtype.itemsize for view in _variable_views(kernel)] or [1]
    wanted = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
    wanted = min(wanted, max(spare, 4 // min(sizes)), MAX_UNROLLED_NODES // len(kernel.nodes()))
    wanted = max(min(wanted, MAX_TOTALS) if kernel.reduced else wanted, 1)
    side = kernel.shape[-1]
    return side if side <= wanted else math.gcd(side, 1 << wanted.bit_length() - 1)


def _neighbour_count(kernel: Kernel, spare: int, compilation: Compilation, run: int = 0) -> int:
    """Windows side by side share taps, weights and scales, which a thread with several of them loads only once.

    The count must divide `run`.
    """
    if len(kernel.shape) < 2 or len(kernel.reduced) < 2 or math.prod(kernel.reduced) > 9 or len(kernel.nodes()) > 32:
        return 1
    counts = (count for count in (4, MAX_NEIGHBOURS, 2) if math.gcd(kernel.shape[-2], run) % count == 0)
    return next((count for count in counts if compilation.takes(FastPath.UNROLLED_WINDOWS, count <= spare)), 1)


def _tiled(kernel: Kernel, lanes: int, compilation: Compilation) -> Kernel:
    """For a transposition, a warp takes a patch, so that both its loads and its stores fill whole sectors."""
    *outer, side = kernel.shape
    views = [] if kernel.reduced else _variable_views(kernel)
    crossing = next((view for view in views if abs(view.strides[-1]) > 1 and 1 in view.strides), None)
    if crossing is None:
        return kernel
    width = math.gcd(side, max(lanes, SECTOR_BYTES // crossing.buffer.dtype.itemsize))
    if width % lanes or width < 4 or not compilation.takes(FastPath.TILED_TRANSPOSE):
        return kernel
    across = crossing.strides.index(1)
    order = [*(axis for axis in range(len(outer) + 1) if axis != across), across, len(outer) + 1]
    sides = (*outer, side // width, width)
    shape = tuple(sides[axis] for axis in order)
    return kernel.with_views(lambda view: view.split(len(outer), side // width, width).permute(order), shape)
