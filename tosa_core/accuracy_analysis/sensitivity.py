"""Finds how much each layer harms the outputs, by trials in which the rest of the model is float."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tosa_core.accuracy_analysis.boundary import Sample
from tosa_core.accuracy_analysis.measuring import Meter
from tosa_core.accuracy_analysis.pairs import Cursor, Network, Pair
from tosa_core.accuracy_analysis.report import WORST_LISTED
from tosa_core.accuracy_analysis.sums import EXCESS, ROUNDING, SATURATION, Sums
from tosa_core.accuracy_analysis.switches import SwitchedGraph
from tosa_core.accuracy_analysis.topology import size_of
from tosa_core.arrays.conversion import caller_dtype
from tosa_core.diffing.case import Values
from tosa_core.errors import LimitError, UnpredictableError
from tosa_core.graph.dtypes import Array
from tosa_core.runtime.selection import numpy_seconds, runs_to_repay, select_backends

MOST_SAMPLES = 8
# Each trial is a run of the float model. These bound that work by fixed estimates, never by the clock.
_LEAST_TRIALS, _SECONDS, _JIT_SPEEDUP = 28, 2.0, 25
_MOST_ERROR_VALUES = 32 << 20  # held for the layers whose errors are more than rounding
_RUINED = 1e6

Group = tuple[Pair, ...]


class Harm(NamedTuple):
    noise: float  # in the outputs, as a share of their energy
    is_alone: bool  # otherwise it is the layer's even share of what a group did


Ranker = Callable[[Mapping[Pair, Harm]], Sequence[Pair]]  # the worst first


def output_harms(
    meter: Meter,
    samples: Sequence[Sample],
    suspects: Sequence[Pair],
    sums: Mapping[Pair, Sums],
    ranked: Ranker,
    threads: int,
) -> dict[Pair, Harm]:
    """`suspects` has the likeliest first. A layer is left out if its errors cannot be reproduced in bounded memory."""
    _, _, reference, first = meter.prepared(samples[0])
    suspects = [each for each in suspects if reference.by_name[each.reference].dtype.is_float]
    with_errors = _with_errors(reference, suspects, sums)
    suspects = [each for each in suspects if each in with_errors or _excess_share(sums[each]) <= 0.5]
    reaches = {
        pair: max([float(sums[pair].peaks.max()), *map(abs, pair.encoding.ends if pair.encoding else ())])
        for pair in suspects
    }
    switched = SwitchedGraph(reference.graph, reaches, with_errors)
    is_compiled = runs_to_repay(switched.graph) < len(suspects) * len(samples)
    backends = select_backends("jit" if is_compiled else "numpy", switched.graph, once=False)
    options = replace(reference.runner.options, threads=threads) if is_compiled else reference.runner.options
    runner = replace(reference.runner.apart(), backends=backends, options=options)
    seconds = sum(map(numpy_seconds, reference.graph.operators)) / (_JIT_SPEEDUP if is_compiled else 1)
    trials = max(_LEAST_TRIALS, int(_SECONDS / (seconds + 1e-4)))

    def on_sample(sample: Sample) -> dict[Pair, Harm]:
        quantized, _, network, case = meter.prepared(sample)
        if [each.shape for each in case.inputs] != [each.shape for each in first.inputs]:
            return {}
        given = dict(zip(reference.graph.inputs, case.inputs, strict=True))
        errors = dict(
            _own_errors([each for each in meter.pairs if each in with_errors], quantized, network, case.given)
        )
        clean = runner.run(switched.case(given, errors, ()), True, check=False)

        def noise_of(group: Group) -> float:
            try:
                noisy = runner.run(switched.case(given, errors, set(group)), True, check=False)
            except (LimitError, UnpredictableError):  # the error keeps a loop from ending, say
                return _RUINED
            return float(np.mean([_noise(noisy[each], clean[each]) for each in clean]))

        return searched(suspects, noise_of, trials, ranked)

    if not suspects:
        return {}
    rounds = [found for sample in samples[: max(1, trials // len(suspects))] if (found := on_sample(sample))]
    return {
        pair: harm._replace(noise=float(np.mean([each[pair].noise for each in rounds])))
        for pair, harm in rounds[0].items()
    }


def searched(
    suspects: Sequence[Pair], noise_of: Callable[[Group], float], trials: int, ranked: Ranker
) -> dict[Pair, Harm]:
    """With too few trials for all, the less likely suspects go in ever larger groups, and the worst group is halved.

    So a layer that looks sound but does harm is still found. The very worst are then each tried alone.
    """
    groups: list[Group] = []
    start, alone = 0, len(suspects) if len(suspects) <= trials else trials // 2
    while start < len(suspects):
        size = 1 if start < alone else 4 << len(groups) - alone
        groups.append(tuple(suspects[start : start + size]))
        start += size
    noises = {group: noise_of(group) for group in groups}
    for _ in range((trials - len(groups)) // 2):
        if worst := max((group for group in noises if len(group) > 1), key=noises.__getitem__, default=None):
            del noises[worst]
            noises |= {half: noise_of(half) for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :])}

    def harms() -> dict[Pair, Harm]:
        return {pair: Harm(noise / len(group), len(group) == 1) for group, noise in noises.items() for pair in group}

    for _ in range(WORST_LISTED):
        group_of = {pair: group for group in noises if len(group) > 1 for pair in group}
        if (pair := next((each for each in ranked(harms())[:WORST_LISTED] if each in group_of), None)) is None:
            break
        noises[(pair,)], rest = noise_of((pair,)), tuple(each for each in group_of[pair] if each is not pair)
        together = noises.pop(group_of[pair])
        noises[rest] = noise_of(rest) if len(rest) == 1 else max(0, together - noises[(pair,)])
    return harms()


def _excess_share(sums: Sums) -> float:
    """Of the layer's own error, the part that rounding its float result would not reproduce."""
    return sums.total(EXCESS) / (sum(map(sums.total, (EXCESS, ROUNDING, SATURATION))) or math.inf)


def _with_errors(reference: Network, suspects: Sequence[Pair], sums: Mapping[Pair, Sums]) -> set[Pair]:
    chosen, room = set[Pair](), _MOST_ERROR_VALUES
    for pair in (each for each in suspects if each.sources and _excess_share(sums[each]) > 0.05):
        if (size := size_of(reference.by_name[pair.reference])) <= room or not chosen:
            chosen.add(pair)
            room -= size
    return chosen


def _own_errors(
    pairs: Sequence[Pair], quantized: Network, reference: Network, given: Values
) -> Iterator[tuple[Pair, Array]]:
    """What each quantised layer gives less what the float one does, both on the clean inputs once quantised."""
    read = (reference.by_name[each.reference] for pair in pairs for each in pair.sources)
    clean = Cursor(reference, read).values(given)
    for pair in pairs:
        stored, real = {}, {}
        for source, values in zip(pair.sources, clean, strict=False):
            own, other = quantized.by_name[source.tensor], reference.by_name[source.reference]
            values = source.layout.back(values, own.shape)
            array = np.asarray(
                source.encoding.integers(values) if source.encoding else values, caller_dtype(own), order="C"
            )
            stored[own], real[other] = array.view(own.dtype.numpy), source.as_reference(array, other)
        own, other = quantized.by_name[pair.tensor], reference.by_name[pair.reference]
        actual = quantized.evaluate([own], stored, keep=False)[own].view(caller_dtype(own))
        with np.errstate(invalid="ignore"):
            error = pair.as_reference(actual, other) - pair.slack * reference.evaluate([other], real)[other]
        yield pair, np.asarray(np.where(np.isfinite(error), error, 0), np.float32)


def _noise(noisy: Array, clean: Array) -> float:
    with np.errstate(all="ignore"):
        usable = np.isfinite(clean)
        noisy, clean = noisy[usable].astype(np.float64), clean[usable].astype(np.float64)
        share = np.sum((noisy - clean) ** 2) / (np.sum(clean**2) + 1e-30)
        return float(np.nan_to_num(share, nan=_RUINED).clip(0, _RUINED))
