"""Tensors dumped from a device: an `.npz`, a folder of `.npy` and raw `.bin` files, or arrays by name."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from tosa_core.arrays.array_files import from_stored, members_of, read_array, read_npy, reading
from tosa_core.arrays.conversion import as_numpy, caller_dtype, converted
from tosa_core.diffing.dump_names import TENSOR, DumpNames
from tosa_core.diffing.stages import is_large
from tosa_core.errors import FormatError, InputError
from tosa_core.formats.layer_names import mlir_names
from tosa_core.graph import Graph, Tensor
from tosa_core.graph.dtypes import Array, DType
from tosa_core.host.files import as_path

DumpSource = str | os.PathLike[str] | Mapping[str, Any]
_TYPES = {dtype.label: dtype.numpy for dtype in DType if dtype.bits}
_CANONICAL_LAYOUTS = ("NC", "NWC", "NHWC", "NDHWC")


class Dump(NamedTuple):
    name: str
    tensors: Mapping[Tensor, Array]
    unmatched: list[str]


class _Tensors(Mapping[Tensor, Array]):
    """Keeps only the arrays that were used last, if `kept` is a number, and reads the others again."""

    def __init__(self, kept: int | None) -> None:
        self._readers: dict[Tensor, Callable[[], Array]] = {}
        self._read = functools.lru_cache(kept)(lambda reader: reader())

    def add(self, tensor: Tensor, reader: Callable[[], Array]) -> None:
        """Only if it can be read."""
        self._read(reader)
        self._readers[tensor] = reader

    def __getitem__(self, tensor: Tensor) -> Array:
        return cast("Array", self._read(self._readers[tensor]))

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._readers

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class _Entry(NamedTuple):
    """A line of the map."""

    tensor: str | None = None
    layout: str | list[int] | None = None
    dtype: str | None = None


def read_dump(source: DumpSource, graph: Graph, names: DumpSource | None, files: contextlib.ExitStack) -> Dump:
    """`names` is the map, or a JSON file with it: from a name in the dump to a tensor's, or to an `_Entry`'s fields.

    Its tensors can be read for as long as `files` stays open.
    """
    entries, readers = _read_map(names), _readers(source, files)
    defaults = entries.pop("*", _Entry())
    known = DumpNames(graph)
    found = {name: known.find(entries.get(name, _Entry()).tensor or name) for name in readers}
    matches = {name: match for name, match in found.items() if match}
    arrays = _Tensors(2 if is_large(graph) else None)
    unmatched = [f"{name} (in the map only)" for name in entries if name not in readers]
    unmatched += [name for name in readers if name not in matches]
    misfits, was_unsigned = [], _is_from_unsigned_tflite(graph)
    for name, (kind, tensor) in sorted(matches.items(), key=lambda pair: (pair[0] not in entries, pair[1].kind)):
        # A weight may share its layer's name, so such a name counts only if its array fits and nothing surer does.
        entry, is_certain = entries.get(name, _Entry()), kind == TENSOR or name in entries
        if tensor in arrays:
            if is_certain:
                raise InputError(f"the dump has tensor {tensor.name!r} twice, the second time as {name!r}")
            unmatched.append(name)
            continue
        fits = defaults.layout is not None and len(defaults.layout) == len(tensor.shape)
        entry = _Entry(name, entry.layout or (defaults.layout if fits else None), entry.dtype or defaults.dtype)
        try:
            what = f"the dump's {name!r}"
            arrays.add(tensor, functools.partial(_fitted, readers[name], tensor, entry, what, was_unsigned))
        except InputError as error:
            if is_certain:
                raise
            misfits.append(error)
            unmatched.append(f"{name} (it does not fit {tensor})")
    if not any(tensor in arrays for operator in graph.operators for tensor in operator.outputs):
        if misfits:
            raise misfits[0]
        computed = list(dict.fromkeys(operator.layer or operator.name for operator in graph.operators))[:5]
        raise InputError(
            f"nothing to compare: the dump has {list(readers)[:5]}, and none of its {len(readers)} names is that of a "
            f"tensor or layer that the graph computes, such as {computed}. Give a map of names"
        )
    return Dump("dump" if isinstance(source, Mapping) else Path(source).resolve().name, arrays, unmatched)


def _is_from_unsigned_tflite(graph: Graph) -> bool:
    """Arm's converter computes a uint8 model in int8, with 128 taken off each value."""
    is_unsigned = any(tensor.unsigned for tensor in (*graph.inputs, *graph.outputs))
    return is_unsigned and any(mlir_names(operator.location or "") for operator in graph.operators)


def _readers(source: DumpSource, files: contextlib.ExitStack) -> dict[str, Callable[[], Array | bytes]]:
    if not isinstance(source, Mapping):
        path = as_path(source, "a dump must be a path, or arrays by name")
        if path.is_dir() or path.suffix.lower() in (".npy", ".bin"):
            with reading(path):
                paths = sorted(path.rglob("*")) if path.is_dir() else [path]
            root, readers = path if path.is_dir() else path.parent, dict[str, Callable[[], Array | bytes]]()
            for file in (each for each in paths if each.suffix.lower() in (".npy", ".bin")):
                name = file.relative_to(root).with_suffix("").as_posix()
                if name in readers:
                    raise InputError(f"{str(path)!r} has both {name}.bin and {name}.npy")
                readers[name] = functools.partial(_read_file, file)
            return readers
        with reading(path):
            archive = files.enter_context(zipfile.ZipFile(path))
        return {
            name: functools.partial(_read_member, path, archive, each) for name, each in members_of(archive).items()
        }
    return {name: functools.partial(as_numpy, value, f"the dump's {name!r}") for name, value in source.items()}


def _read_file(path: Path) -> Array | bytes:
    with reading(path):
        return read_npy(path) if path.suffix.lower() == ".npy" else path.read_bytes()


def _read_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with reading(path):
        return read_array(archive.open(member))


def _read_map(source: DumpSource | None) -> dict[str, _Entry]:
    try:
        lines = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes()) if source else {}
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"cannot read the map {str(source)!r}: {error}") from error
    if not isinstance(lines, Mapping):
        raise FormatError("the map must be a JSON object, keyed by the names in the dump")
    entries = {}
    kinds: dict[str, Any] = {"tensor": str, "layout": str | list | tuple, "dtype": str}
    for name, line in lines.items():
        fields = {"tensor": line} if isinstance(line, str) else line
        if not isinstance(fields, Mapping) or not all(
            isinstance(each, kinds.get(key, ())) for key, each in fields.items()
        ):
            raise InputError(
                f"the map's {name!r} must be a tensor's name, or have only tensor, layout and dtype: {line!r}"
            )
        entries[re.sub(r"\.(npy|bin)$", "", name, flags=re.IGNORECASE)] = _Entry(**fields)
    return entries


def _axes(layout: str | list[int] | None, tensor: Tensor, what: str) -> list[int]:
    """The tensor's axes, in the order that the dump has them."""
    rank = len(tensor.shape)
    letters = next((each for each in _CANONICAL_LAYOUTS if len(each) == rank), "")
    axes = [letters.find(each) for each in layout.upper()] if isinstance(layout, str) else list(layout or range(rank))
    if not all(isinstance(axis, int) for axis in axes) or sorted(axes) != list(range(rank)):
        raise InputError(f"{what} has layout {layout!r}, which is no order of the axes of {tensor} {letters}".strip())
    return axes


def _stored_type(name: str, what: str) -> np.dtype[Any]:
    try:
        dtype = _TYPES[name] if name in _TYPES else np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "biuf" and dtype not in _TYPES.values():
        raise InputError(f"{what} has dtype {name!r}, which is neither a TOSA type nor a NumPy number type")
    return dtype


def _fitted(read: Callable[[], Array | bytes], tensor: Tensor, entry: _Entry, what: str, was_unsigned: bool) -> Array:
    data = read()
    axes, count = _axes(entry.layout, tensor, what), math.prod(tensor.shape)
    shape = tuple(tensor.shape[axis] for axis in axes)
    dtype = _stored_type(entry.dtype, what) if entry.dtype else caller_dtype(tensor)
    if isinstance(data, bytes):
        if len(data) != count * dtype.itemsize:
            needs = f"{count * dtype.itemsize:,} as {dtype}. Give its dtype in the map"
            raise InputError(f"{what} has {len(data):,} bytes, and {tensor} needs {needs}")
        data = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype)
    elif entry.dtype and data.dtype.kind in "uV" and data.itemsize == dtype.itemsize:
        data = data.view(dtype)
    if data.size != count or (data.ndim > 1 and data.squeeze().shape != tuple(side for side in shape if side != 1)):
        raise InputError(
            f"{what} has shape {list(data.shape)}, and {tensor} needs {list(shape)}. Give its layout in the map"
        )
    array = from_stored(data.reshape(shape).transpose(np.argsort(axes)), tensor)
    if was_unsigned and array.dtype == np.uint8 and tensor.quantization and caller_dtype(tensor) == np.int8:
        array = array ^ 0x80
    if array.dtype.kind in "iu" and tensor.dtype.is_integer and array.itemsize == tensor.dtype.numpy.itemsize:
        return array.astype(tensor.dtype.numpy)  # the same bits, whichever sign the device gives them
    return converted(array, tensor, what)
