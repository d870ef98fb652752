"""Sliding windows, as views of a padded copy of the operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from tosa_core.graph import Shape
from tosa_core.ir.expr import FOLD_LIMIT, Expr, Kind, Rows, const, coordinate, gather, load, select
from tosa_core.ir.views import View
from tosa_core.lowering.emitter import Emitter, NumpyType, spread


class Form(NamedTuple):
    """The form in which a kernel wants an operand stored."""

    dtype: NumpyType
    convert: Callable[[Expr, Shape], Expr]  # from the operand's stored value, over a shape
    fill: Expr  # stands for an element outside the operand
    identity: Hashable  # equal for forms that store the same values

    def staged(self, emitter: Emitter, source: View, pads: Sequence[tuple[int, int]] = ()) -> View:
        def stage() -> View:
            return emitter.padded(self.convert(load(source), source.shape), source.shape, self.dtype, pads, self.fill)

        view: View = emitter.once((self.dtype, self.identity, source, tuple(pads)), stage)
        return view


class Slide(NamedTuple):
    """Along one axis, tap `k` of output `i` is at coordinate `start + i * stride + k * dilation` of the operand."""

    outputs: int
    taps: int
    start: int
    stride: int = 1
    dilation: int = 1

    @property
    def end(self) -> int:
        return self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def trimmed(self, side: int) -> Slide:
        """Without the taps at either end that meet only padding, whatever the output. One tap always remains."""
        last_start = self.start + (self.outputs - 1) * self.stride
        first = min(max(-(last_start // self.dilation), 0), self.taps - 1)
        last = min(max((side - 1 - self.start) // self.dilation, first), self.taps - 1)
        return self._replace(taps=last - first + 1, start=self.start + first * self.dilation)


def windows(emitter: Emitter, source: View, form: Form, *layouts: Sequence[Slide]) -> list[View]:
    """For each layout, a view [N, *outputs, *taps, C] of the source [N, *sides, C], with contiguous channels."""
    sides = source.shape[1:-1]
    pads = [
        (max(0, *(-slide.start for slide in slides)), max(0, *(slide.end - side for slide in slides)))
        for side, slides in zip(sides, zip(*layouts, strict=True), strict=True)
    ]
    padded_size = math.prod(side + sum(pad) for side, pad in zip(sides, pads, strict=True))
    used = sum(math.prod(slide.outputs * slide.taps for slide in slides) for slides in layouts)
    if padded_size > 4 * (math.prod(sides) + used) + FOLD_LIMIT:
        return [_gathered(emitter, source, form, slides) for slides in layouts]
    padded = form.staged(emitter, source, [(0, 0), *pads, (0, 0)])
    if padded.shape[-1] > 1 and padded.strides[-1] != 1:
        padded = emitter.contiguous(padded)
    batch, *steps, channel = padded.strides
    views = []
    for slides in layouts:
        axes = list(zip(slides, steps, pads, strict=True))
        strides = [slide.stride * step for slide, step, _ in axes] + [slide.dilation * step for slide, step, _ in axes]
        skip = sum((slide.start + before) * step for slide, step, (before, _) in axes)
        views.append(padded.strided(_shape(source, slides), (batch, *strides, channel), skip))
    return views


def _shape(source: View, slides: Sequence[Slide]) -> Shape:
    return (source.shape[0], *(s.outputs for s in slides), *(s.taps for s in slides), source.shape[-1])


def _gathered(emitter: Emitter, source: View, form: Form, slides: Sequence[Slide]) -> View:
    """The windows written out, for pads so wide that a padded copy would be far larger."""
    shape, sides = _shape(source, slides), source.shape[1:-1]
    inside, pixel = const(1, Kind.BOOL), const(0)
    for axis, (slide, side) in enumerate(zip(slides, sides, strict=True), 1):
        place = coordinate(shape, axis) * slide.stride + coordinate(shape, axis + len(slides)) * slide.dilation
        inside &= (place + slide.start).between(0, side - 1)
        pixel = pixel * side + place + slide.start
    origins = emitter.contiguous(source).permute([0, *[None] * 2 * len(slides), len(sides) + 1]).broadcast(shape)
    value = form.convert(gather(origins, pixel, Rows(0, math.prod(sides) - 1, source.shape[-1])), shape)
    return emitter.compute(select(inside, value, spread(form.fill, shape).to(value.kind)), shape, form.dtype)
