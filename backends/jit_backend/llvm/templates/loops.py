"""The kernel for everything but matrix products: loops around one vector of the expression."""

from __future__ import annotations

from tosa_jit_backend.llvm.builder import Value
from tosa_jit_backend.llvm.nest import stepped, task_count, tasks
from tosa_jit_backend.llvm.permuted_points import FlatPoint, TransposingPoint
from tosa_jit_backend.llvm.point import Context, Coordinate, Place, Point
from tosa_jit_backend.llvm.templates.reduction import Reduction, totals_of_rows, totals_of_windows
from tosa_jit_backend.schedule.counts import steps
from tosa_jit_backend.schedule.loops.flat_lanes import flat_steps
from tosa_jit_backend.schedule.loops.schedule import LoopForm, LoopSchedule


def emit_loops(schedule: LoopSchedule, context: Context) -> int:
    """Writes the kernel's body, and returns its number of tasks."""
    shape, fn = context.kernel.shape, context.fn
    strides = {schedule.axis: schedule.lanes, schedule.unrolled: schedule.copies}
    counts = [steps(shape[axis], strides.get(axis, 1)) for axis in schedule.order]
    with tasks(fn, counts) as indices:
        first = [Coordinate()] * len(shape)
        for axis, index in zip(schedule.order, indices, strict=True):
            first[axis] = stepped(fn, index, shape[axis], strides.get(axis, 1))
        if schedule.form is LoopForm.FLAT_LANES:
            for each in flat_steps(schedule):
                FlatPoint(context, first, schedule.axis, each).finish()
        elif schedule.form is LoopForm.COMBINED_ROWS:
            point = Point(context, first, len(shape) - 1, schedule.copies)
            point.known.update(totals_of_rows(context, first, schedule.axis, schedule.lanes, schedule.copies))
            point.finish()
        else:
            _emit_copies(schedule, context, first)
    return task_count(counts)


def _emit_copies(schedule: LoopSchedule, context: Context, first: Place) -> None:
    kernel, fn = context.kernel, context.fn
    interleaved = [store for store in kernel.stores if schedule.interleaves(store)]
    points, blocks = list[Point](), dict[Value, list[Value]]()
    places = [
        [at.plus(n * (axis == schedule.unrolled)) for axis, at in enumerate(first)] for n in range(schedule.copies)
    ]
    is_joint = schedule.form is LoopForm.WINDOW_ROWS
    totals = totals_of_windows(context, places, schedule.axis, schedule.lanes) if is_joint else []
    for copy, place in enumerate(places):
        if schedule.form is LoopForm.TRANSPOSED and (along := schedule.unrolled) is not None:
            points.append(
                TransposingPoint(context, place, schedule.axis, schedule.lanes, along, schedule.copies, blocks)
            )
        else:
            points.append(Point(context, place, schedule.axis, schedule.lanes if schedule.axis < len(first) else 1))
        if is_joint:
            points[-1].known.update(totals[copy])
        elif kernel.reduced:
            transposes = schedule.form is LoopForm.TRANSPOSED_ROWS
            points[-1].known.update(Reduction(context, place, schedule.axis, schedule.lanes, transposes).totals())
        points[-1].check(inside=False)
        for store in kernel.stores:
            if store not in interleaved:
                points[-1].store(store)
    for store in interleaved:
        rows = fn.concatenate([point.stored_value(store) for point in points])
        picks = [copy * schedule.lanes + lane for lane in range(schedule.lanes) for copy in range(schedule.copies)]
        fn.store(context.address(store.view, first), fn.shuffle(rows, picks))
