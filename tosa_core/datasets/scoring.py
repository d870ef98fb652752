"""Compares an output with a sample's labels, in each of the usual forms, and refuses the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tosa_core.arrays.quantization import dequantize, integer_limits
from tosa_core.datasets.labels import Labels
from tosa_core.errors import InputError
from tosa_core.graph import DYNAMIC, Graph, Operator, Shape, Tensor
from tosa_core.graph.dtypes import Array, DType

# Operators that leave the meaning of their first operand as it is.
_TRANSPARENT = frozenset({"CAST", "IDENTITY", "RESCALE", "RESHAPE", "TRANSPOSE"})
_LINEAR = frozenset({"CONV2D", "MATMUL", "MATMUL_T"})


class LabelError(InputError):
    """A sample ran, but its labels cannot be scored."""


class Score(NamedTuple):
    correct: int = 0
    labelled: int = 0
    in_top_five: int | None = None  # where there are scores for more than five classes


class Tally:
    """Adds up scores."""

    def __init__(self) -> None:
        self.correct = self.labelled = 0
        self.in_top_five: int | None = None

    @property
    def score(self) -> Score:
        return Score(self.correct, self.labelled, self.in_top_five)

    def add(self, score: Score) -> None:
        self.correct += score.correct
        self.labelled += score.labelled
        if score.in_top_five is not None:
            self.in_top_five = (self.in_top_five or 0) + score.in_top_five


class Scorer:
    """Judges the output `tensor` of a graph. `threshold` parts the two classes of a single score.

    With `as_float`, the outputs and the threshold are real numbers, whatever the tensor's type.
    """

    def __init__(self, graph: Graph, tensor: Tensor, threshold: float | None = None, as_float: bool = False) -> None:
        self._tensor, self._threshold, self._as_float = tensor, threshold, as_float
        self._makers = {each.name: operator for operator in graph.operators for each in operator.outputs}
        self._maker = self._source_of(tensor)
        self._is_argmax = self._maker is not None and self._maker.kind in ("ARGMAX", "ARGMIN")
        self._gives_classes = self._is_argmax or tensor.dtype is DType.BOOL

    def score(self, outputs: Mapping[str, Array], label: Array) -> Score:
        output = outputs[self._tensor.name]
        if label.dtype.kind not in "biuf" or not label.size or not output.size:
            raise self._misfit(output, label)
        values, label = output.astype(np.float64), label.astype(np.float64)
        if self._holds_classes(values, label):
            predicted, expected = self._by_class(values, label)
        elif values.size != label.size:
            axis = self._class_axis(values, label)
            return _score_of_rows(values, axis, _class_numbers(label, values.shape[axis]))
        elif self._threshold is not None or values.size == 1 or (values.shape[-1] == 1 and not self._is_row(values)):
            predicted, expected = self._by_threshold(values), _class_numbers(label, 2)
        elif _sides(values.shape) == _sides(label.shape):
            return _score_of_rows(values.squeeze(), -1, _hot_classes(label.squeeze()))
        else:
            raise self._misfit(output, label)
        return Score(int(np.count_nonzero(predicted.ravel() == expected.ravel())), expected.size)

    def score_together(self, rows: Sequence[Mapping[str, Array]], labels: Sequence[Any]) -> Score | None:
        """For a usual classifier's samples, each with a row of scores and a valid class number. Otherwise None."""
        if all(label is None for label in labels):
            return Score()
        try:
            scores, classes = np.array([row[self._tensor.name] for row in rows]), np.array(labels)
        except ValueError:  # their shapes differ
            return None
        if self._gives_classes or classes.dtype.kind not in "biuf" or classes.size != len(rows):
            return None
        if not 1 < scores[0].size == scores.shape[-1] or not np.isin(classes, np.arange(scores.shape[-1])).all():
            return None
        return _score_of_rows(scores if scores.dtype.kind in "iuf" else scores.astype(np.float32), -1, classes)

    def suits(self, classes: int) -> bool:
        """Whether the output could be for so many classes."""
        tensor = self._maker.inputs[0] if self._maker and self._is_argmax else self._tensor
        if tensor.unranked or classes in tensor.shape:
            return True
        return tensor.shape[-1:] == (DYNAMIC,) or (classes == 2 and all(side <= 1 for side in tensor.shape))

    def _source_of(self, tensor: Tensor) -> Operator | None:
        maker = self._makers.get(tensor.name)
        while maker and maker.kind in _TRANSPARENT:
            maker = self._makers.get(maker.inputs[0].name)
        return maker

    def _holds_classes(self, values: Array, label: Array) -> bool:
        """Whether the output is class numbers. Wide integers are, unless they come in rows."""
        dtype = self._tensor.dtype
        if self._gives_classes:
            return True
        if not dtype.is_integer or dtype.bits <= 16 or self._tensor.quantization or self._threshold is not None:
            return False
        if values.size != label.size:
            return False
        if values.ndim > 1:
            return bool(values.shape[-1] == 1)
        return values.size == 1 or not _is_one_hot(label.ravel())

    def _by_class(self, values: Array, label: Array) -> tuple[Array, Array]:
        count = 2 if self._tensor.dtype is DType.BOOL else None
        if self._maker and self._is_argmax and not self._maker.inputs[0].unranked:
            count = max(self._maker.inputs[0].shape[self._maker.attributes["axis"]], 0) or None
        if values.min() < 0:
            raise LabelError(f"output {self._tensor.name!r} holds {values.min():g}, not a class. Give --threshold")
        if label.size == values.size:
            return values, _class_numbers(label, count)
        if label.ndim and label.size == values.size * label.shape[-1] and count in (None, label.shape[-1]):
            return values, _hot_classes(label)
        raise self._misfit(values, label)

    def _class_axis(self, values: Array, label: Array) -> int:
        """The last, or else the channels of NCHW."""
        shape, wanted = values.shape, _sides(label.shape)
        long = [axis for axis, side in enumerate(shape) if side > 1]
        places = {*long[-1:], *(long[:1] if len(long) > 2 or len(shape) > 3 else ()), *({1} & {*long})}
        fitting = [axis for axis in sorted(places) if _sides(shape[:axis] + shape[axis + 1 :]) == wanted]
        if len(fitting) > 1 and len(long) > 2:
            raise LabelError(f"the classes could be along axis {fitting[0]} or {fitting[-1]} of {list(shape)}")
        if fitting:
            return fitting[-1]
        if long and wanted == (values.size // shape[long[-1]],):
            return long[-1]
        raise self._misfit(values, label)

    def _is_row(self, values: Array) -> bool:
        """Whether scores that end in sides of 1 are one sample's classes, as a convolution gives them: [1, C, 1, 1]."""
        return values.ndim == 4 and values.shape[1] > 1 and values.shape[2] == 1

    def _by_threshold(self, values: Array) -> Array:
        """Class 1 from a probability of a half, or from a logit of 0, where the graph shows which it gives."""
        threshold, tensor = self._threshold, self._tensor
        if threshold is None:
            threshold = self._usual_threshold()
            values = values if self._as_float or not tensor.quantization else dequantize(values, tensor.quantization)
        return np.where(np.isnan(values), -1, values > threshold)

    def _usual_threshold(self) -> float:
        tensor, maker = self._tensor, self._maker
        if tensor.quantization and tensor.quantization.axis is None and tensor.dtype.is_integer:
            least, greatest = dequantize(np.array(integer_limits(tensor)), tensor.quantization)
            if least == 0 and 0.99 < greatest < 1.01:
                return 0.5
        if maker and (tensor.dtype.is_float or tensor.quantization):
            sources = map(self._source_of, maker.inputs) if maker.kind == "ADD" else [maker]  # past a bias
            if maker.kind == "SIGMOID":
                return 0.5
            if any(source and source.kind in _LINEAR for source in sources):
                return 0.0
        raise LabelError(
            f"output {tensor.name!r} is a single score, and the graph does not show where class 1 begins. "
            "Give --threshold, such as 0.5 for a probability or 0 for a logit"
        )

    def _misfit(self, output: Array, label: Array) -> LabelError:
        kind = "" if label.dtype.kind in "biuf" else f"{label.dtype} "
        return LabelError(
            f"a {kind}label of shape {list(label.shape)} does not fit output {self._tensor.name!r} of shape "
            f"{list(output.shape)}. It must be a class number, or a one-hot row, for each prediction"
        )


def why_unscorable(labels: Labels | None, scorer: Scorer) -> str | None:
    """The order of the classes' names gives their numbers only if the data set has every class."""
    if not labels or not labels.sorted_classes or scorer.suits(labels.sorted_classes):
        return None
    return (
        f"there is no accuracy, since the data set names {labels.sorted_classes} classes and the model has another "
        "number. Give --classes, a file with the name of each of the model's classes on a line"
    )


def _sides(shape: Shape) -> Shape:
    return tuple(side for side in shape if side != 1)


def _score_of_rows(scores: Array, axis: int, expected: Array) -> Score:
    """A row with a NaN predicts no class. Of equal scores, the lower class comes first."""
    rows = np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])
    classes = expected.reshape(-1, 1).astype(np.intp)
    own = np.take_along_axis(rows, classes, 1)
    ahead = np.count_nonzero((rows > own) | ((rows == own) & (np.arange(rows.shape[1]) < classes)), axis=1)
    places = ahead[~np.isnan(rows).any(1)]
    return Score(int((places == 0).sum()), len(rows), int((places < 5).sum()) if rows.shape[1] > 5 else None)


def _class_numbers(label: Array, count: int | None) -> Array:
    wrong = (label != np.floor(label)) | (label < 0) | (label >= (count or np.inf))
    if wrong.any():
        classes = f"from 0 to {count - 1}" if count else "from 0"
        raise LabelError(f"label {label[wrong][0]:g} is not a class number {classes}")
    return label


def _is_one_hot(label: Array) -> bool:
    """Smoothed labels count too."""
    has_one_peak = np.count_nonzero(label == label.max(-1, keepdims=True), axis=-1) == 1
    return bool((label >= 0).all() and (np.abs(label.sum(-1) - 1) < 0.01).all() and has_one_peak.all())


def _hot_classes(label: Array) -> Array:
    if not _is_one_hot(label):
        raise LabelError(
            f"a label of shape {list(label.shape)} has a value for each class, but is not one-hot. "
            "If each class has a yes or no of its own, give --threshold"
        )
    return np.asarray(label.argmax(-1))
