"""Finds the encoding at which a layer takes its input, where that is not the one found for the input."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.encodings import Encoding, sampled
from tosa_core.accuracy_analysis.pairs import Pair
from tosa_core.graph.dtypes import Array

_ROUNDS, _NUDGE, _FEW_VALUES = 6, 0.02, 256
# A table may follow a product of inputs whose scales are all guesses.
_GAINS, _TABLE_GAINS = np.geomspace(1 / 4, 4, 65), np.geomspace(1 / 1024, 1024, 41)
_FAR_OFF = 0.02  # an error, as a share of the largest integer

# How far a layer's integers are from its float result, and that result, with one source's encoding replaced.
Trial = Callable[[Pair, Encoding], tuple[float, Array]]


class Correction(NamedTuple):
    source: Pair
    gain: float = 1
    shift: float = 0

    def applied(self) -> Encoding:
        encoding = self.source.encoding
        assert encoding is not None
        return replace(encoding, scale=encoding.scale * self.gain, zero_point=encoding.zero_point + self.shift)

    def apply(self, origin: str) -> None:
        encoding, new, owner = self.source.encoding, self.applied(), self.source.owner
        assert encoding is not None
        encoding.scale, encoding.zero_point, encoding.origin = new.scale, new.zero_point, origin
        if self.shift and owner.sources:
            owner.correction = f"its zero point is {abs(self.shift):g} steps from the one that the next layer expects"


def excess(integers: Array, values: Array, encoding: Encoding) -> float:
    """The root mean square of the error that rounding and saturation do not explain, in steps."""
    errors = np.abs(encoding.real(integers) - encoding.clipped(values)) / encoding.scale
    return float(np.sqrt(np.mean(np.maximum(errors - 0.5, 0) ** 2)))


def find_correction(pair: Pair, actual: Array, error: float, trial: Trial) -> Correction | None:
    """A change to one source's encoding that takes away nearly all of the layer's `error`."""
    assert pair.encoding is not None
    integers = sampled(actual)
    inside = (integers > pair.encoding.limits[0]) & (integers < pair.encoding.limits[1])
    steps, found = integers[inside] - pair.encoding.zero_point, []
    for source in pair.sources:
        if not source.encoding or not inside.any():
            continue
        starts = [] if source.encoding.is_settled else [(Correction(source), False)]
        # With few values, or from far off, the slope leads nowhere.
        if starts and (actual.size < _FEW_VALUES or (pair.has_table and error > _FAR_OFF * pair.encoding.limits[1])):
            gains = _TABLE_GAINS if pair.has_table else _GAINS
            grid = (Correction(source, float(gain)) for gain in gains)
            starts = [(min(grid, key=lambda each: trial(each.source, each.applied())[0]), False)]
        if pair.has_table and source.encoding.origin != "file" and not source.encoding.is_solved:
            starts.append((Correction(source), True))
        for start, shifts in starts:
            left, correction = _solved(start, shifts, steps, inside, trial, pair.has_table)
            if left < max(error / 8, min(error / 2, 0.03)):
                found.append((not source.is_guessed, left, correction))  # a guess is the first thing to doubt
    return min(found, key=lambda each: each[:2])[2] if found else None


def _solved(
    correction: Correction, shifts: bool, steps: Array, inside: Array, trial: Trial, has_table: bool
) -> tuple[float, Correction]:
    """Gauss-Newton on the gain or on the shift, with the layer's own scale, and a table's offset, left free."""
    best = math.inf, correction
    for _ in range(_ROUNDS):
        error, values = trial(correction.source, correction.applied())
        best = min(best, (error, correction), key=lambda each: each[0])
        nudged = (
            correction._replace(shift=correction.shift + 1)
            if shifts
            else correction._replace(gain=correction.gain * (1 + _NUDGE))
        )
        slopes = trial(correction.source, nudged.applied())[1] - values
        columns = [values[inside], slopes[inside], *[np.ones(steps.size)] * has_table]
        (own, other, *_), _, rank, _ = np.linalg.lstsq(np.stack(columns, 1), steps, 1e-4)
        if rank < len(columns) or own <= 0:  # the layer scales with its input, so it cannot tell
            break
        if shifts:
            moved = correction._replace(shift=round(correction.shift + float(np.clip(other / own, -64, 64))))
        else:
            factor = 1 + _NUDGE * other / own
            moved = correction._replace(gain=correction.gain * float(factor if factor > 0 else 0.5))
        if moved.shift == correction.shift and abs(moved.gain / correction.gain - 1) < 1e-3:
            break
        correction = moved
    return best
