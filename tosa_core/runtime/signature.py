"""Matches the arrays that a caller gives to a graph's inputs."""

from __future__ import annotations

import copy
import itertools
import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tosa_core.arrays.conversion import NARROWER_THAN_NUMPY, caller_dtype, check_shape, converted
from tosa_core.contract.backend import Backend
from tosa_core.errors import FormatError, InputError, TosaError
from tosa_core.graph import DYNAMIC, Tensor
from tosa_core.graph.dtypes import Array, DType
from tosa_core.graph.nodes import Shape

if TYPE_CHECKING:
    from tosa_core.arrays.images import ImageFormat


def as_callers_see(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors with each block-scaled `x` as two, `x` and `x_scale`."""
    seen = []
    for tensor in tensors:
        if tensor.block_size is None:
            seen.append(tensor)
            continue
        blocks = [side if side == DYNAMIC else side // tensor.block_size for side in tensor.shape[-1:]]
        seen.append(Tensor(tensor.name, tensor.dtype, tensor.shape, unranked=tensor.unranked))
        seen.append(
            Tensor(f"{tensor.name}_scale", DType.FP8UE8M0, (*tensor.shape[:-1], *blocks), unranked=tensor.unranked)
        )
    return seen


def _all_ready(column: Sequence[Any], ready: tuple[np.dtype[Any] | None, Shape]) -> bool:
    column = column[:1] if isinstance(column, np.ndarray) else column
    is_plain = ready[0] is not None and set(map(type, column)) == {np.ndarray}
    return is_plain and set(map(operator.attrgetter("dtype", "shape"), column)) == {ready}


class Signature:
    def __init__(self, tensors: list[Tensor], backends: Sequence[Backend], images: ImageFormat | None = None) -> None:
        self._tensors, self._backends, self._images = tensors, backends, images
        self._names = [tensor.name for tensor in tensors]
        self._name_set = set(self._names)
        # The type and shape at which an array needs no second look.
        self._ready = [
            (None if tensor.unsigned or tensor.dtype in NARROWER_THAN_NUMPY else tensor.dtype.numpy, tensor.shape)
            for tensor in tensors
        ]

    def bind(self, inputs: Any) -> list[Any]:
        """An array of the right type and shape for each input, in order."""
        if type(inputs) is dict and inputs.keys() == self._name_set:
            arrays = list(map(inputs.__getitem__, self._names))
        else:
            arrays = self._in_order(inputs)
        for index, (dtype, shape) in enumerate(self._ready):
            array = arrays[index]
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                arrays[index] = self._fitted(array, self._tensors[index])
        return arrays

    def stacked(self, samples: Sequence[Any]) -> list[Array] | None:
        """A stack of each input's arrays, or None unless all the samples fit and are on the host."""
        columns = self.columns(samples)
        return columns and [np.ascontiguousarray(column) for column in columns]

    def columns(self, samples: Sequence[Any]) -> list[Any] | None:
        """The same, with each input's arrays where they are."""
        columns = self._columns(samples)
        if columns is None or not all(map(_all_ready, columns, self._ready)):
            try:
                columns = list(zip(*map(self.bind, samples), strict=True))
            except TosaError:
                return None
            if not all(isinstance(array, np.ndarray) for column in columns for array in column):
                return None
        return columns

    def _columns(self, samples: Sequence[Any]) -> list[Sequence[Any]] | None:
        """The usual forms, with no Python for each sample."""
        kinds = {type(samples[0])} if isinstance(samples, np.ndarray) else set(map(type, samples))
        if kinds == {np.ndarray} and len(self._names) == 1:
            return [samples]
        if kinds == {dict} and set(map(len, samples)) == {len(self._names)}:
            return [list(map(dict.get, samples, itertools.repeat(name))) for name in self._names]
        if kinds <= {list, tuple} and set(map(len, samples)) == {len(self._names)}:
            return list(zip(*samples, strict=True))
        return None

    def named(self, inputs: Any) -> dict[str, Any] | None:
        """A guess, right wherever the values turn out to be arrays that fit."""
        given = [] if inputs is None else inputs if type(inputs) in (list, tuple) else [inputs]
        return (
            dict(zip(self._names, given, strict=True))
            if len(given) == len(self._name_set) == len(self._names)
            else None
        )

    def copied(self, inputs: Any) -> Any:
        """The same inputs in memory of their own. Ones that do not fit are left for `bind` to refuse."""
        try:
            pairs = zip(self.bind(inputs), self._tensors, strict=True)
        except (FormatError, InputError):
            return inputs
        return [copy.copy(array.view(caller_dtype(tensor)) if tensor.unsigned else array) for array, tensor in pairs]

    def is_on_device(self, inputs: Any) -> bool:
        """Whether a backend owns any of the arrays. Inputs that do not fit are left for `bind` to refuse."""
        try:
            return any(backend.owns(value) for value in self._in_order(inputs) for backend in self._backends)
        except InputError:
            return False

    def with_photos_read(self, inputs: Any) -> dict[str, Any]:
        pairs = zip(self._in_order(inputs), self._tensors, strict=True)
        return {tensor.name: self._read_if_photo(value, tensor) for value, tensor in pairs}

    def _read_if_photo(self, value: Any, tensor: Tensor) -> Any:
        """A Pillow image is an array like any other, unless the caller has said how to treat images."""
        if not (isinstance(value, str | os.PathLike) or (self._images and hasattr(value, "getbands"))):
            return value
        from tosa_core.arrays.images import ImageFormat

        return (self._images or ImageFormat()).read(value, tensor)

    def _in_order(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, list | tuple) and not self._is_nested_numbers(inputs):
            arrays = list(inputs)
        elif type(inputs) is np.ndarray or not (inputs is None or isinstance(inputs, Mapping)):
            arrays = [inputs]
        else:
            return self._by_name(inputs or {})
        if len(arrays) != len(self._tensors):
            raise InputError(f"{len(arrays)} {'array was' if len(arrays) == 1 else 'arrays were'} given; {self}")
        return arrays

    def _is_nested_numbers(self, inputs: Sequence[Any]) -> bool:
        """Whether a list spells out the one input's values, where it could also be a list of inputs."""
        first: Any = inputs
        rank = 0
        while isinstance(first, list | tuple) and first and rank <= 64:
            first, rank = first[0], rank + 1
        return len(self._tensors) == 1 and np.isscalar(first) and rank == len(self._tensors[0].shape)

    def _by_name(self, inputs: Mapping[Any, Any]) -> list[Any]:
        problems = [f"there is no input {name!r}" for name in inputs if name not in self._name_set]
        problems += [f"input {name!r} is missing" for name in self._names if name not in inputs]
        if problems:
            raise InputError(f"{', '.join(problems)}; {self}")
        return [inputs[name] for name in self._names]

    def _fitted(self, value: Any, tensor: Tensor) -> Any:
        what, value = f"input {tensor.name!r}", self._read_if_photo(value, tensor)
        if isinstance(value, np.ndarray) or not any(backend.owns(value) for backend in self._backends):
            return converted(value, tensor, what)
        value = next(backend for backend in self._backends if backend.owns(value)).adopt(value)
        check_shape(tuple(value.shape), tensor, what)
        if value.dtype != caller_dtype(tensor):
            raise InputError(f"{what} is {tensor.type_name}, but the device array given holds {value.dtype}")
        return value.view(tensor.dtype.numpy) if tensor.unsigned else value

    def __str__(self) -> str:
        return f"the graph takes {', '.join(map(repr, self._tensors)) or 'no inputs'}"
