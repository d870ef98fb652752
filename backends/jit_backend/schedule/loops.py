"""The loop order and the vectors of a kernel that no template suits."""

from __future__ import annotations

import enum
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tosa_core.ir import POSITIONS, Buffer, Compilation, Expr, FastPath, Kernel, Store, View
from tosa_core.ir.views import contiguous_strides
from tosa_core.plugin import Shape
from tosa_jit_backend.schedule.counts import steps, vector_lanes
from tosa_jit_backend.schedule.element_widths import least_bits, sums_bytes
from tosa_jit_backend.schedule.epilogues import longest_chain
from tosa_jit_backend.schedule.narrowing import byte_lookup, is_small_table
from tosa_jit_backend.schedule.words import in_words
from tosa_jit_backend.target import Machine

# Up to this stride, a load reads the elements between too and shuffles them away.
SHUFFLED_STRIDE = 4
UNROLLED_TAPS, UNROLLED_NODES = 49, 600
LONGEST_TRANSPOSED_ROW = 40
SHORT_CHAIN = 10  # of float instructions, which the CPU overlaps with those of the next trips by itself
# Windows that slide by one share most of their loads with their neighbours.
WINDOWS_TOGETHER = 5
HELD_TAPS = 12  # whose weights stay in registers
LONGEST_COMBINED_ROW = 4096  # threads may need to share longer ones row by row
GRANULE_BYTES = 16  # x86 and Arm interleave cheaply within so many
CACHED_BYTES = 96 << 10
MOST_TRANSPOSED_NODES = 320  # in all the copies
MOST_FLAT_VECTORS, MOST_SPANS, SPAN_BYTES = 5, 2, 128


class LoopForm(enum.Enum):
    PLAIN = enum.auto()
    # The vectors run along the reduced axis. Those of `copies` rows are then combined into one vector of their totals.
    COMBINED_ROWS = enum.auto()
    # The copies follow an operand that the vectors cut across, which is loaded in blocks and transposed in registers.
    TRANSPOSED = enum.auto()
    TRANSPOSED_ROWS = enum.auto()  # the same, with the steps of a reduction in place of the copies
    # The lanes run on through the short axes after `axis`, which moves by `copies` in each trip.
    FLAT_LANES = enum.auto()
    # The copies are neighbouring windows. They go down their rows in one loop, and share each row's loads.
    WINDOW_ROWS = enum.auto()


class LoopSchedule(NamedTuple):
    kernel: Kernel
    axis: int  # the vectors'; it may be the last reduced axis
    lanes: int
    order: list[int]  # of the loops, outermost first
    unrolled: int | None = None  # an axis along which one trip takes several steps
    copies: int = 1
    form: LoopForm = LoopForm.PLAIN
    aliases: Mapping[Buffer, Buffer] = {}  # the program's buffers, for any that the kernel sees in a wider type

    @staticmethod
    def of(kernel: Kernel, machine: Machine, compilation: Compilation) -> LoopSchedule:
        kernel, aliases = in_words(kernel, compilation)
        return LoopSchedule._of(kernel, machine, compilation)._replace(aliases=aliases)

    @staticmethod
    def _of(kernel: Kernel, machine: Machine, compilation: Compilation) -> LoopSchedule:
        kernel = _with_sliding_axis(kernel, machine)
        nodes = kernel.nodes()
        if across := _across_rows(kernel, nodes, machine, compilation):
            compilation.count(FastPath.TILED_TRANSPOSE)
            return across
        best = _best_vectors(kernel, nodes, machine, compilation)
        rank, taps = len(kernel.shape), math.prod(kernel.reduced)
        if flat := _with_flat_lanes(kernel, nodes, machine, compilation):
            return flat
        if best.axis >= rank and (rows := _combined_rows(kernel, compilation)) > 1:
            compilation.count(FastPath.COMBINED_ROWS)
            return best._replace(unrolled=rank - 1, copies=rows, form=LoopForm.COMBINED_ROWS)
        if best.unrolled is None and (transposed := _transposed(kernel, nodes, machine, compilation)):
            return transposed
        if best.axis >= rank or best.unrolled is not None:
            compilation.count(FastPath.INTERLEAVED_STORE, any(map(best.interleaves, kernel.stores)))
            return best
        if by_rows := _by_window_rows(best, nodes, machine, compilation):
            return by_rows
        if 1 < taps <= UNROLLED_TAPS and best.axis == rank - 1 > 0:
            # Channels go outside the last spatial axis, so that their weights and scales are loaded once for a row.
            side = kernel.shape[-2]
            most = WINDOWS_TOGETHER if compilation.wants(FastPath.UNROLLED_WINDOWS, taps * len(nodes) < 400) else 1
            copies = _fewest_copies(side, most)
            compilation.count(FastPath.UNROLLED_WINDOWS, copies > 1)
            has_weights = any(node.op == "load" and node.is_constant for node in nodes)
            order = [*range(rank - 2), rank - 1, rank - 2] if has_weights else best.order
            return best._replace(order=order, unrolled=rank - 2, copies=copies)
        # In a transposition, the innermost loop follows the operand that the vectors cut across.
        views = [node.view for node in nodes if node.view and abs(node.view.strides[best.axis]) > SHUFFLED_STRIDE]
        inner = next((view.strides.index(1) for view in views if 1 in view.strides[:rank]), best.axis)
        last = list(dict.fromkeys((best.axis, inner)))
        return best._replace(order=[*(axis for axis in range(rank) if axis not in last), *last])

    def interleaves(self, store: Store) -> bool:
        """Whether the unrolled copies together store one run of memory."""
        if self.unrolled is None or store.target.op != "load":
            return False
        return store.view.strides[self.unrolled] == 1 and store.view.strides[self.axis] == self.copies


def result_lanes(kernel: Kernel, machine: Machine, compilation: Compilation) -> int:
    """How many results at a time the kernel's epilogue would work on."""
    nodes = kernel.nodes()
    best = _across_rows(kernel, nodes, machine, compilation) or _best_vectors(kernel, nodes, machine, compilation)
    return best.lanes if best.axis < len(kernel.shape) else _combined_rows(kernel, compilation)


def lane_offsets(view: View, steps: Sequence[Shape]) -> list[int]:
    """For lanes that are so many steps along the last axes, where each one's element lies."""
    return [sum(map(operator.mul, view.strides[-len(each) :], each)) for each in steps]


def span_starts(offsets: Sequence[int], item_bytes: int) -> list[int]:
    """Where the fewest loads start that cover these offsets."""
    starts: list[int] = []
    for offset in sorted(offsets):
        if not starts or (offset - starts[-1]) * item_bytes >= SPAN_BYTES:
            starts.append(offset)
    return starts


def flat_steps(schedule: LoopSchedule) -> list[list[Shape]]:
    """For each vector of a trip with flat lanes, each lane's steps along `axis` and the axes after it."""
    steps = list(itertools.product(range(schedule.copies), *map(range, schedule.kernel.shape[schedule.axis + 1 :])))
    return [steps[first : first + schedule.lanes] for first in range(0, len(steps), schedule.lanes)]


def _with_flat_lanes(
    kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation
) -> LoopSchedule | None:
    """For last axes too short for a vector, such as the colours of a pixel."""
    shape, lanes = kernel.shape, max(machine.vector_bytes * 8 // least_bits(nodes), 16)
    axis = next((at for at in range(len(shape) - 1) if math.prod(shape[at + 1 :]) < 16), None)
    if axis is None or kernel.reduced or not compilation.wants(FastPath.FLAT_LANES):
        return None
    run = math.prod(shape[axis + 1 :])
    lanes = min(lanes, 1 << (shape[axis] * (run & -run)).bit_length() - 1)
    copies, is_ordered = lanes // math.gcd(lanes, run), contiguous_strides(shape[axis:])
    if lanes < 8 or copies * run > MOST_FLAT_VECTORS * lanes:
        return None
    schedule = LoopSchedule(kernel, axis, lanes, list(range(axis + 1)), axis, copies, LoopForm.FLAT_LANES)
    if any(store.target.args or store.view.strides[axis:] != is_ordered for store in kernel.stores):
        return None
    for node in nodes:
        if node.view and any(node.view.strides[axis:]):
            spans = (
                span_starts(lane_offsets(node.view, each), node.view.buffer.dtype.itemsize)
                for each in flat_steps(schedule)
            )
            if node.op != "load" or node.view.buffer is POSITIONS or max(map(len, spans)) > MOST_SPANS:
                return None
    compilation.count(FastPath.FLAT_LANES)
    return schedule


def _fewest_copies(side: int, most: int) -> int:
    """With which the windows along a side take the least work, given that the last trip overlaps the one before."""
    return min(range(1, min(side, most) + 1), key=lambda count: steps(side, count) * (count + 0.7))


def _by_window_rows(
    plain: LoopSchedule, nodes: list[Expr], machine: Machine, compilation: Compilation
) -> LoopSchedule | None:
    """For windows with more weights than registers, such as those of a large float depthwise convolution."""
    kernel, rank = plain.kernel, len(plain.kernel.shape)
    if len(kernel.reduced) != 2 or not 0 < rank - 1 == plain.axis or kernel.reduced[1] * len(nodes) > UNROLLED_NODES:
        return None
    pays = any(node.op == "dot" for node in nodes) and math.prod(kernel.reduced) > HELD_TAPS
    if not compilation.takes(FastPath.WINDOW_ROWS, pays and len(nodes) < 24):
        return None
    lanes = min(plain.lanes, machine.vector_bytes * 8 // least_bits(nodes))
    copies = _fewest_copies(kernel.shape[-2], machine.registers // 4 + 3)
    order = [*range(rank - 2), rank - 1, rank - 2]
    return LoopSchedule(kernel, plain.axis, lanes, order, rank - 2, copies, LoopForm.WINDOW_ROWS)


def _with_sliding_axis(kernel: Kernel, machine: Machine) -> Kernel:
    """Merging axes can hide the one along which windows slide. It is split off again, so that they can share loads."""
    rank, side = len(kernel.shape), kernel.shape[-1]
    inside = (
        (node.view for node in kernel.reads() if node.view and len(node.view.shape) > rank) if kernel.reduced else ()
    )
    step = next((view.strides[-1] for view in inside if view.strides[rank - 1] == 1), 0)
    if not machine.vector_bytes <= step < side or side % step or math.prod(kernel.reduced) > UNROLLED_TAPS:
        return kernel
    return kernel.with_views(
        lambda view: view.split(rank - 1, side // step, step), (*kernel.shape[:-1], side // step, step)
    )


def _across_rows(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule | None:
    """For reductions of short rows: a lane for each row, with the rows transposed as they are loaded."""
    rank, taps = len(kernel.shape), math.prod(kernel.reduced)
    if len(kernel.reduced) != 1 or not SHUFFLED_STRIDE < taps <= min(UNROLLED_TAPS, UNROLLED_NODES // len(nodes)):
        return None
    rows = [node.view for node in kernel.reads() if node.view and len(node.view.shape) > rank and node.view.strides[-2]]
    lanes = vector_lanes(kernel.shape[-1], max(machine.vector_bytes * 8 // least_bits(nodes), 16))
    fits = rows and all(view.strides[-1] == 1 and abs(view.strides[-2]) > SHUFFLED_STRIDE for view in rows)
    # Rows of whole vectors do as well when they are combined, in less code.
    pays = taps <= LONGEST_TRANSPOSED_ROW and taps % (machine.vector_bytes * 8 // least_bits(nodes)) > 0
    if not fits or lanes < GRANULE_BYTES or not compilation.wants(FastPath.TILED_TRANSPOSE, pays):
        return None
    return LoopSchedule(kernel, rank - 1, lanes, list(range(rank)), form=LoopForm.TRANSPOSED_ROWS)


def _combined_rows(kernel: Kernel, compilation: Compilation) -> int:
    pays = math.prod(kernel.reduced) <= LONGEST_COMBINED_ROW and kernel.shape[-1] >= 4
    return vector_lanes(kernel.shape[-1], 16) if compilation.wants(FastPath.COMBINED_ROWS, pays) else 1


def crossing_operand(kernel: Kernel) -> tuple[int, View] | None:
    """For a transposition: the axis along which its result is contiguous, and an operand that lies the other way."""
    if kernel.reduced or not kernel.stores or kernel.stores[0].target.args or 1 not in kernel.stores[0].view.strides:
        return None
    axis = kernel.stores[0].view.strides.index(1)
    loads = (node.view for node in kernel.reads() if node.op == "load" and node.view)
    crossing = (view for view in loads if abs(view.strides[axis]) > SHUFFLED_STRIDE and 1 in view.strides)
    return next(((axis, view) for view in crossing), None)


def _transposed(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule | None:
    """The vectors follow what is stored, and the copies the operand that lies the other way."""
    if (found := crossing_operand(kernel)) is None:
        return None
    axis, source = found
    along, copies = source.strides.index(1), GRANULE_BYTES // source.buffer.dtype.itemsize
    lanes = vector_lanes(kernel.shape[axis], max(machine.vector_bytes * 8 // least_bits(nodes), 16))
    fits = min(lanes, kernel.shape[along]) >= copies
    if not fits or not compilation.takes(FastPath.TILED_TRANSPOSE, copies * len(nodes) <= MOST_TRANSPOSED_NODES):
        return None
    # The innermost loop reads in order, unless the operand is in cache, when it writes in order.
    inner = (along, axis) if source.buffer.nbytes <= CACHED_BYTES else (axis, along)
    order = [*(each for each in range(len(kernel.shape)) if each not in inner), *inner]
    return LoopSchedule(kernel, axis, lanes, order, along, copies, LoopForm.TRANSPOSED)


def _best_vectors(kernel: Kernel, nodes: list[Expr], machine: Machine, compilation: Compilation) -> LoopSchedule:
    rank, sides, taps = len(kernel.shape), kernel.shape + kernel.reduced, math.prod(kernel.reduced)
    whole = machine.vector_bytes * 8 // least_bits(nodes)
    most = max(whole, 16)
    if len(kernel.stores) > SHUFFLED_STRIDE:
        most = whole  # it has too many values for wider ones
    elif sums_bytes(kernel, machine, compilation) or (machine.permutes_bytes and any(map(byte_lookup, nodes))):
        most = max(most, machine.vector_bytes)  # one instruction takes a whole vector of bytes
    elif taps > UNROLLED_TAPS and len(nodes) < 16:
        most *= 2  # more work in flight while each step waits for the one before
    elif taps == 1 and longest_chain(kernel) > SHORT_CHAIN:
        most = max(4 * whole, 32)
    elif taps == 1 and machine.vector_bytes > 32 and any(n.op == "gather" and is_small_table(n) for n in nodes):
        most = max(most, machine.vector_bytes // 2)
    ordered = any(node.op == "running_sum" for node in nodes)
    axes = [*range(rank), *([len(sides) - 1] if kernel.reduced and not ordered else [])]
    options = [
        LoopSchedule(kernel, axis, vector_lanes(sides[axis], most, whole), list(range(rank))) for axis in axes[::-1]
    ]
    if not kernel.reduced and compilation.wants(FastPath.INTERLEAVED_STORE):
        for short in (axis for axis in range(rank) if 1 < sides[axis] <= SHUFFLED_STRIDE):
            options += [o._replace(unrolled=short, copies=sides[short]) for o in options[:rank] if o.axis != short]
    if compilation.forces(FastPath.INTERLEAVED_STORE):
        options = [option for option in options if any(map(option.interleaves, kernel.stores))] or options
    return min(options, key=lambda option: _cost(option, nodes))


def _cost(schedule: LoopSchedule, nodes: list[Expr]) -> float:
    """Roughly, the instructions for one element of the result."""
    kernel, axis = schedule.kernel, schedule.axis
    taps, side = math.prod(kernel.reduced), (kernel.shape + kernel.reduced)[axis]
    share = steps(side, schedule.lanes) * max(schedule.lanes / 8, 1) / side
    stores = {store.target: store for store in kernel.stores}
    inside: set[Expr] = set()
    varying: set[Expr] = set()
    total = 0.0 if axis < len(kernel.shape) else 8.0  # to combine the lanes
    for node in nodes:
        strides: Sequence[int] = node.view.strides if node.view else ()
        stride = strides[axis] if axis < len(strides) else 0
        reduces = node.op in ("reduce", "dot")
        if len(strides) > len(kernel.shape) or (not reduces and not inside.isdisjoint(node.args)):
            inside.add(node)
        scattered = node.op == "gather" and node.args[0] in varying
        if stride or not varying.isdisjoint(node.args):
            varying.add(node)
        if node in stores:
            scattered |= stride != 1 and not schedule.interleaves(stores[node])
        else:
            scattered |= not -1 <= stride <= SHUFFLED_STRIDE
        if node in inside or reduces:
            total += taps * (2 if scattered else share * max(stride, 1))
        elif node.op != "const":
            total += 1 if axis >= len(kernel.shape) else 2 if scattered else share * max(stride, 1)
    return total
