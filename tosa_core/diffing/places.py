"""Says in words where in a tensor the wrong elements lie."""

from __future__ import annotations

import math

import numpy as np

from tosa_core.graph.dtypes import Array

_IMAGE_AXES = {4: ("image", "row", "column", "channel"), 5: ("image", "plane", "row", "column", "channel")}
_RUNS_LISTED = 4
_BY_CHANCE = 0.01


def in_words(wrong: Array, is_image: bool) -> str | None:
    """Names each axis along which only some positions have wrong elements, or gives None if there is no such axis."""
    names = _IMAGE_AXES.get(wrong.ndim) if is_image else None
    parts, count = [], int(np.count_nonzero(wrong))
    for axis, side in enumerate(wrong.shape):
        positions = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        if len(positions) < side and not _is_scattered(count, len(positions), side):
            parts.append(f"{_positions(positions, side, names[axis] if names else 'position')} (axis {axis})")
    return "; ".join(parts) or None


def _is_scattered(count: int, reached: int, side: int) -> bool:
    """Whether so many elements reach most positions, and would often miss as many if they were placed at random."""
    if reached <= max(side / 2, _RUNS_LISTED):
        return False
    log_choices = math.lgamma(side + 1) - math.lgamma(reached + 1) - math.lgamma(side - reached + 1)
    return log_choices + count * math.log(reached / side) > math.log(_BY_CHANCE)


def _positions(positions: Array, side: int, noun: str) -> str:
    first, last, gaps = positions[0], positions[-1], np.diff(positions)
    if len(positions) == 1:
        return f"{noun} {first}"
    breaks = np.flatnonzero(gaps > 1)
    if len(breaks) < _RUNS_LISTED:
        runs = np.split(positions, breaks + 1)
        return f"{noun}s " + ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    if (gaps == gaps[0]).all():
        return f"{noun}s {first} to {last} in steps of {gaps[0]}"
    return f"{len(positions):,} of {side:,} {noun}s, from {first} to {last}"
