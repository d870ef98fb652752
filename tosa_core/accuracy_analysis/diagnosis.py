"""Ranks the layers, and says in words why each one loses accuracy."""

from __future__ import annotations

import statistics
from collections.abc import Mapping

import numpy as np

from tosa_core.accuracy_analysis.pairs import Pair
from tosa_core.accuracy_analysis.sums import (
    COUNT,
    EXCESS,
    EXPECTED,
    OFFSET,
    ROUNDING,
    SATURATED,
    SATURATION,
    SIGNAL,
    Sums,
)
from tosa_core.accuracy_analysis.weights import SOUND_NOISE, UNRELATED_NOISE
from tosa_core.graph.dtypes import Array

# Excess error is the part that rounding and saturation do not explain. Sound 8-bit weights leave some: about a step,
# or this share of the tensor's typical size. It is measured in whichever of these is larger.
_WEIGHT_NOISE = 0.02
_CONSTANT_NOISE = 0.04  # the same for other constants, which share one scale among their channels
# A layer is out of line from so many of those units, and so many times what the model's other layers have.
_IN_ONE_CHANNEL, _IN_ALL_CHANNELS, _TIMES_THE_OTHERS = 1.5, 0.4, 5
_HARMLESS = 1e-4  # of the harm that the worst layer does to the outputs
_SLIGHT = 2e-3  # noise, as a share of the signal
_OUTLIER = 30  # times the median
_FEW_LEVELS = 32


def own_noise(sums: Sums) -> Array:
    return np.asarray(sums.channels[ROUNDING] + sums.channels[SATURATION] + sums.channels[EXCESS])


def noise_by_channel(sums: Sums) -> Array:
    """As a share of each channel's signal. One that is nearly silent is held to a hundredth of the median one."""
    signals = sums.channels[SIGNAL]
    return np.asarray(own_noise(sums) / np.maximum(signals, max(float(np.median(signals)) / 100, 1e-30)))


def rounded_to_zero(pair: Pair, sums: Sums) -> tuple[float, float]:
    """The share of the values that vanish, and their share of the sum of all sizes."""
    return sums.below(pair.encoding.scale / 2 if pair.encoding else 0)


def suspicion(pair: Pair, sums: Sums) -> float:
    """Outliers flatter the ratio of a whole tensor, and quiet channels malign it, so this lies between the two.

    Values that round to zero all err the same way, so a sum of them, as after a softmax, is far worse than any one.
    """
    whole = own_noise(sums).sum() / max(sums.total(SIGNAL), 1e-30)
    noise = float(np.sqrt(min(whole, 1e6) * np.minimum(noise_by_channel(sums), 1).mean()))
    return max(noise, rounded_to_zero(pair, sums)[1] ** 2)


def excess_by_channel(pair: Pair, sums: Sums) -> Array:
    share = _WEIGHT_NOISE if pair.weights else _CONSTANT_NOISE
    typical = np.sqrt(sums.channels[EXPECTED] / sums.channels[COUNT])
    unit = np.maximum(
        share * np.maximum(typical, np.sqrt(np.mean(typical**2))),
        pair.encoding.scale if pair.encoding else 1e-30,
    )
    return np.asarray(np.sqrt(sums.channels[EXCESS] / sums.channels[COUNT]) / unit)


def faults(sums: Mapping[Pair, Sums]) -> dict[Pair, float]:
    """The layers whose arithmetic is out of line with the rest of the model, each with how many times over."""
    found = {}
    for has_weights in False, True:
        kin = (pair for pair in sums if pair.sources and bool(pair.weights) == has_weights and not _interpolates(pair))
        kin = (
            pair for pair in kin if pair.weights or pair.correction or not any(each.is_guessed for each in pair.sources)
        )
        excesses = {pair: excess_by_channel(pair, sums[pair]) for pair in kin}
        sizes = np.array([(each.max(), each.mean()) for each in excesses.values()]).reshape(-1, 2)
        usual = np.quantile(sizes, 0.5, axis=0, method="lower") if len(sizes) > 2 else 0
        limits = np.maximum((_IN_ONE_CHANNEL, _IN_ALL_CHANNELS), _TIMES_THE_OTHERS * usual)
        for pair, times in zip(excesses, (sizes / limits).max(1).tolist(), strict=True):
            # Where a sum mostly cancels, even sound weights leave more than is usual.
            if pair.correction or times > (2 if pair.weights and pair.weights.are_sound else 1):
                found[pair] = times + bool(pair.correction)
    return found


def harmful(found: Mapping[Pair, float], harms: Mapping[Pair, float], sums: Mapping[Pair, Sums]) -> dict[Pair, float]:
    """Exporters leave small errors in constants, which must not come before the layers that matter."""
    least = max(harms.values(), default=0) * _HARMLESS
    return {
        pair: times
        for pair, times in found.items()
        if (harms[pair] >= least if pair in harms else suspicion(pair, sums[pair]) > _SLIGHT)
    }


def repeats(sums: Mapping[Pair, Sums]) -> dict[Pair, Pair]:
    """The layers that hold much the same values as an earlier one, in the same steps, and so only repeat its loss."""
    found: dict[Pair, Pair] = {}
    twins: dict[str, Pair] = {}
    for pair, own in sums.items():
        large = [each for each in pair.sources if each in sums and 4 * sums[each].total(COUNT) > own.total(COUNT)]
        others = [twins.setdefault(pair.reference, pair), *(large if len(large) == 1 and not pair.weights else ())]
        for other in (each for each in others if each is not pair and each.encoding and pair.encoding):
            assert pair.encoding and other.encoding
            sizes = [pair.encoding.scale, own.peaks.max()], [other.encoding.scale, sums[other].peaks.max()]
            if pair.encoding is other.encoding or (pair.power == 1 and np.allclose(*sizes, 0.1, 0)):
                found[pair] = found.get(other, other)
    return found


def squares_of_outliers(sums: Mapping[Pair, Sums], repeated: Mapping[Pair, Pair]) -> dict[Pair, Pair]:
    """The layers that square an earlier one's outliers, as a normalisation does, each with that layer."""
    coarse = [pair for pair in sums if explained(pair, sums[pair], False)[0] == "outliers"]
    sources = {pair: repeated.get(pair.sources[0], pair.sources[0]) for pair in coarse if pair.power > 1}
    return {square: source for square, source in sources.items() if source in coarse}


def _interpolates(pair: Pair) -> bool:
    """A TABLE of 16-bit integers is inexact by design."""
    return (
        pair.has_table
        and any(each.encoding and each.encoding.limits[1] > 255 for each in pair.sources)
        and not pair.correction
    )


def explained(pair: Pair, sums: Sums, is_fault: bool) -> tuple[str, str]:
    """The likely cause, as a keyword and as a sentence."""
    if pair.correction and (not pair.weights or pair.weights.are_sound):
        return "wrong scale", pair.correction
    rounding, saturation, excess = map(sums.total, (ROUNDING, SATURATION, EXCESS))
    if pair.encoding is None:
        text = "it differs from the float layer on the same inputs" if excess else "it adds no error"
        return "wrong arithmetic" if is_fault else "rounding", text
    if is_fault or excess > max(rounding, saturation):
        return _arithmetic(pair, sums, is_fault)
    peak, median, step, (low, high) = float(sums.peaks.max()), sums.median, pair.encoding.scale, pair.encoding.ends
    has_outliers = peak > _OUTLIER * median > 0 and step > median / 20
    reach = f"values reach {peak:.3g}{_where(sums.peaks**2)}"
    count, size = rounded_to_zero(pair, sums)
    coarse = f"{reach} against a median of {median:.2g}, which makes each step {step:.3g}"
    if count > 0.5 and size > 0.02:
        coarse += f", so {count:.0%} of them, with {size:.0%} of their total size, round to zero"
    if saturation > rounding:
        share = sums.total(SATURATED) / sums.total(COUNT)
        if has_outliers and share < 0.01:
            return "outliers", f"{coarse}, and the largest saturate"
        return (
            "saturation",
            f"{100 * share:.3g}% of the values lie outside its range of {low:.3g} to {high:.3g}, and {reach}",
        )
    if has_outliers and peak > max(-low, high) / 8:
        return "outliers", coarse
    if 0 < peak < max(-low, high) / 4:
        return "unused range", f"its range is {low:.3g} to {high:.3g}, but {reach.replace('reach', 'reach only')}"
    return "rounding", f"steps of {step:.2g}, against a median of {median:.2g}"


def _arithmetic(pair: Pair, sums: Sums, is_fault: bool) -> tuple[str, str]:
    assert pair.encoding is not None
    excess, counts = sums.channels[EXCESS], sums.channels[COUNT]
    channel, where = int(excess_by_channel(pair, sums).argmax()), _where(excess)
    if weights := pair.weights:
        local = bool(where) and len(weights.noise) == excess.size
        noise, levels = (
            each[channel] if local else statistics.median_high(each) for each in (weights.noise, weights.levels)
        )
        size = f"{100 * noise**0.5:.1f}% from the float ones{where if local else ''}"
        if noise > UNRELATED_NOISE or (noise > SOUND_NOISE and levels > _FEW_LEVELS):
            return "wrong weights", f"the weights are {size}"
        if noise > SOUND_NOISE or not is_fault:
            return "coarse weights", f"the weights take {levels:g} levels in a channel, and are {size}"
    if _interpolates(pair):
        share = (excess.sum() / max(sums.total(EXPECTED), 1e-30)) ** 0.5
        return "coarse table", f"its 513 entries do not follow the function closely, and results are {share:.1%} off"
    steps = np.sqrt(excess / counts)[channel] / pair.encoding.scale
    offset = sums.channels[OFFSET, channel] / counts[channel] / pair.encoding.scale
    if is_fault and abs(offset) > 0.93 * steps and counts[channel] > 1:
        side = "high" if offset > 0 else "low"
        culprit = ("bias" if pair.weights else "constant") + " or zero point" * (not where)
        return "wrong offset", f"results are {abs(offset):.3g} steps too {side}{where}, as from a wrong {culprit}"
    text = f"results are up to {steps:.1f} steps from the float layer's on the same inputs{where}"
    return ("wrong arithmetic" if is_fault else "coarse constants"), text


def _where(energies: Array) -> str:
    """Names the channels, if a few hold nearly all of the energy."""
    order = np.argsort(-energies, kind="stable")
    count = 1 + int(np.searchsorted(energies[order].cumsum(), 0.8 * energies.sum()))
    if count > min(3, energies.size / 2) or not energies.any():
        return ""
    return f" in channel{'s' * (count > 1)} {', '.join(map(str, order[:count]))}"
