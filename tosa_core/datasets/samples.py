"""Reads a data set in bounded memory: a folder of files, or one file with the samples along its first side."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tosa_core.arrays.array_files import (
    inputs_from_file,
    is_foreign,
    members_of,
    read_array,
    read_npy,
    read_npz,
    reading,
)
from tosa_core.arrays.images import ImageFormat, is_image_file
from tosa_core.datasets.folders import LABEL_NAMES, sample_files
from tosa_core.datasets.labels import Labels, numbered, read_labels
from tosa_core.errors import InputError, TosaError
from tosa_core.graph import DYNAMIC, Tensor
from tosa_core.graph.dtypes import Array

# So many samples are read together, within so many bytes.
BLOCK_SAMPLES, BLOCK_BYTES = 1024, 4 << 20


class Sample(NamedTuple):
    name: str  # safe as a file name
    inputs: dict[str, Array]
    label: Array | None = None
    error: TosaError | None = None  # why it could not be read


class Stacked(NamedTuple):
    """Samples that follow each other in one file, along the arrays' first side."""

    names: list[str]
    inputs: dict[str, Array]
    labels: Array | None


class Dataset:
    """The samples for a graph with these inputs. `labels` and `classes` are files, as `read_labels` takes them.

    `notify` is told, once each, of files that are passed over and of arrays that could be read in two ways.
    """

    def __init__(
        self,
        path: Path,
        tensors: Sequence[Tensor],
        labels: Path | None = None,
        notify: Callable[[str], None] = lambda message: None,
        images: ImageFormat | None = None,
        classes: Path | None = None,
    ) -> None:
        self._images = images or ImageFormat()
        self.path, self._tensors, self._notify = path, tensors, functools.cache(notify)
        self._names = {tensor.name for tensor in tensors}
        with reading(path):
            others = [each for each in (labels, classes) if each and each.exists()]
            self._files = sample_files(path, others, notify) if path.is_dir() else None
        self._count = len(self._files) if self._files is not None else self._stacked_count()
        if not self._count:
            raise InputError(f"{str(path)!r} holds no samples")
        files = list(self._files.values()) if self._files else None
        self.labels: Labels | None = None
        if labels:
            self.labels = read_labels(labels, self._count, files, classes)
        elif files and "/" in files[0]:
            self.labels = numbered([file.partition("/")[0] for file in files], classes)

    def __len__(self) -> int:
        return self._count

    def names(self) -> Iterator[str]:
        if self._files is not None:
            return iter(self._files)
        return (f"{index:06}" for index in range(self._count))

    def __iter__(self) -> Iterator[Sample]:
        if self._files is not None:
            for index, (name, file) in enumerate(self._files.items()):
                yield self._sample(index, name, functools.partial(self._read_file, self.path / file))
            return
        indices = itertools.count()
        for names, arrays in self._blocks():
            for row, name in enumerate(names):
                yield self._sample(next(indices), name, {key: array[row, ...] for key, array in arrays.items()}.copy)

    @property
    def is_stacked(self) -> bool:
        """Whether `stacked` can be used. Arrays that may be a narrow float's bit patterns are checked one by one."""
        return self._files is None and not any(is_foreign(tensor.dtype.numpy) for tensor in self._tensors)

    def stacked(self) -> Iterator[Stacked]:
        start = 0
        for names, arrays in self._blocks():
            inputs, labels = self._inputs_and_label(arrays, 1)
            yield Stacked(names, inputs, self.labels.values[start : start + len(names)] if self.labels else labels)
            start += len(names)

    def _blocks(self) -> Iterator[tuple[list[str], dict[str, Array]]]:
        with self._stacks() as stacks, reading(self.path):
            size, names = sum(stack.row_bytes for stack in stacks.values()), self.names()
            while wanted := list(itertools.islice(names, max(1, min(BLOCK_SAMPLES, BLOCK_BYTES // max(size, 1))))):
                arrays = {name: stack.read(len(wanted)) for name, stack in stacks.items()}
                if count := min(map(len, arrays.values())):
                    yield wanted[:count], {name: array[:count] for name, array in arrays.items()}
                if count < len(wanted):
                    raise EOFError("it ends before its last sample")

    def _read_file(self, path: Path) -> dict[str, Array]:
        if is_image_file(path):
            return {self._only_input(): self._images.read(path, self._tensors[0], self._notify)}
        return read_npz(path) if path.suffix.lower() == ".npz" else {self._only_input(): read_npy(path)}

    def _only_input(self) -> str:
        if len(self._tensors) != 1:
            raise InputError(f"a .npy file or a photo holds one array, but the graph takes {list(self._tensors)}")
        return self._tensors[0].name

    def _sample(self, index: int, name: str, read: Callable[[], dict[str, Array]]) -> Sample:
        try:
            arrays = inputs_from_file(read(), self._tensors, self.path, self._notify)
        except TosaError as error:
            return Sample(name, {}, error=error)
        inputs, label = self._inputs_and_label(arrays, 0)
        return Sample(name, inputs, self.labels.values[index] if self.labels else label)

    def _inputs_and_label(self, arrays: dict[str, Array], first: int) -> tuple[dict[str, Array], Array | None]:
        """`first` is the axis at which a sample's own sides begin."""
        labels = [arrays.pop(key) for key in LABEL_NAMES if key in arrays and key not in self._names]
        for tensor in self._tensors:  # a sample may leave out its batch side
            array = arrays.get(tensor.name)
            if array is not None and array.ndim - first == len(tensor.shape) - 1 and tensor.shape[0] in (1, DYNAMIC):
                arrays[tensor.name] = np.expand_dims(array, first)
        return arrays, next(iter(labels), None)

    def _stacked_count(self) -> int:
        with self._stacks() as stacks:
            counts = {name: stack.count for name, stack in stacks.items()}
        if self._names != set(counts) - (set(LABEL_NAMES) - self._names):
            raise InputError(f"{str(self.path)!r} holds {list(counts)}, but the graph takes {list(self._tensors)}")
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays in {str(self.path)!r} hold different numbers of samples: {counts}")
        return max(counts.values(), default=0)

    @contextlib.contextmanager
    def _stacks(self) -> Iterator[dict[str, _Stack]]:
        with contextlib.ExitStack() as files:
            with reading(self.path):
                if self.path.suffix.lower() == ".npy":
                    stacks = {self._only_input(): _Stack(files.enter_context(self.path.open("rb")))}
                else:
                    archive = files.enter_context(zipfile.ZipFile(self.path))
                    members = members_of(archive)
                    stacks = {name: _Stack(files.enter_context(archive.open(each))) for name, each in members.items()}
            yield stacks


class _Stack:
    """Reads an array in `.npy` format some rows at a time, even from inside a compressed archive."""

    def __init__(self, file: IO[bytes]) -> None:
        npy: Any = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, self._column_major, self._dtype = read_header(file)
        if not shape or self._dtype.hasobject:
            raise ValueError("each array must hold numbers, with a first side that counts the samples")
        self._file, self._shape = file, shape[1:]
        self.count: int = shape[0]
        self.row_bytes: int = math.prod(self._shape) * self._dtype.itemsize
        self._unread: Array | None = None

    def read(self, count: int) -> Array:
        """The next rows, or fewer if the file ends."""
        if self._column_major:  # that spreads each sample over the whole array, so it cannot be streamed
            if self._unread is None:
                self._file.seek(0)
                self._unread = read_array(self._file)
            rows, self._unread = self._unread[:count], self._unread[count:]
            return rows
        data = self._file.read(count * self.row_bytes)
        count = len(data) // self.row_bytes if self.row_bytes else count
        return np.frombuffer(data, self._dtype, count * math.prod(self._shape)).reshape(count, *self._shape)
