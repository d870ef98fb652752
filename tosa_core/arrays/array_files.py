"""`.npy` and `.npz` files, with any tensor name and any TOSA type, and never a pickle."""

from __future__ import annotations

import contextlib
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np

from tosa_core.arrays.conversion import caller_dtype
from tosa_core.errors import FormatError, InputError, TosaError
from tosa_core.graph import DYNAMIC, Shape, Tensor
from tosa_core.graph.dtypes import Array

RAW_SUFFIXES = (".bin", ".raw")
_USUAL_MAGNITUDE = 2.0**32


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Zip, zlib and NumPy each have errors of their own for a damaged file."""
    try:
        yield
    except TosaError:
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise FormatError(f"cannot read {str(path)!r} as NumPy data: {reason}") from error


def read_npy(path: Path) -> Array:
    with reading(path), path.open("rb") as file:
        return read_array(file)


def read_npz(path: Path) -> dict[str, Array]:
    with reading(path), zipfile.ZipFile(path) as archive:
        return {name: read_array(archive.open(member)) for name, member in members_of(archive).items()}


def members_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By tensor name. On Windows, a member's `filename` has lost its backslashes."""
    return {member.orig_filename.removesuffix(".npy"): member for member in archive.infolist()}


def read_raw(path: Path, tensor: Tensor, shape: Shape) -> Array:
    """Little-endian and row-major, one element a cell of the tensor's NumPy type. One side may be dynamic."""
    if shape.count(DYNAMIC) > 1 or (tensor.unranked and not shape):
        raise InputError(f"a raw file has no shape, and input {tensor} leaves it open. Give --shape")
    with reading(path):
        data, dtype = path.read_bytes(), caller_dtype(tensor)
    needed = math.prod(side for side in shape if side != DYNAMIC) * dtype.itemsize
    if (not data or len(data) % needed) if DYNAMIC in shape else len(data) != needed:
        amount = f"{'a multiple of ' * (DYNAMIC in shape)}{needed:,}"
        raise InputError(f"{str(path)!r} has {len(data):,} bytes, and input {tensor} needs {amount}")
    cells = np.frombuffer(data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}").reshape(shape)
    return np.asarray(cells != 0) if dtype.kind == "b" else from_stored(cells, tensor).view(dtype)


def read_array(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)  # type: ignore[no-any-return,no-untyped-call,unused-ignore]


def write_array(file: IO[bytes], array: Array) -> None:
    np.save(file, as_stored(array), allow_pickle=False)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array], comment: bytes = b"") -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with open_member(archive, name) as member:
                write_array(member, array)


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    if "\0" in name or len(name.encode()) > 65_000:
        raise FormatError(f"an .npz file cannot hold the tensor name {name[:100]!r}")
    member = zipfile.ZipInfo()
    member.filename = f"{name}.npy"  # on Windows, the constructor would replace backslashes
    return archive.open(member, "w", force_zip64=True)


def as_stored(array: Array) -> Array:
    """The file format has no bfloat16 or narrower floats, so those are stored as unsigned bit patterns."""
    return array.view(f"u{array.itemsize}") if is_foreign(array.dtype) else array


def from_stored(array: Array, tensor: Tensor) -> Array:
    """Undoes `as_stored`, for unsigned or void bit patterns. Any other array is left to the usual conversion."""
    dtype = tensor.dtype.numpy
    if not is_foreign(dtype) or array.dtype.kind not in "uV" or array.itemsize != dtype.itemsize or array.dtype.names:
        return array
    bits = array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array.astype(f"u{array.itemsize}")
    if bits.max(initial=0) >= 1 << tensor.dtype.bits:
        raise InputError(f"{tensor.name!r} is {tensor.type_name}, and {bits.max()} is not one of its bit patterns")
    return bits.view(dtype)


def all_from_stored(arrays: Mapping[str, Array], tensors: Sequence[Tensor]) -> dict[str, Array]:
    return dict(arrays) | {each.name: from_stored(arrays[each.name], each) for each in tensors if each.name in arrays}


def inputs_from_file(
    arrays: Mapping[str, Array], tensors: Sequence[Tensor], path: Path, notify: Callable[[str], None]
) -> dict[str, Array]:
    """As `all_from_stored`, for a user's file, whose unsigned integers may also be plain numbers such as pixels."""
    found = all_from_stored(arrays, tensors)
    for tensor in tensors:
        given = arrays.get(tensor.name)
        if given is None or given.dtype.kind != "u" or found[tensor.name] is given:
            continue
        if path.suffix == ".npz" and path.with_suffix(".tosa").exists():  # a case that fuzz or reduce saved
            continue
        what = f"input {tensor.name!r} is {tensor.dtype}, and its file holds {given.dtype.name}"
        remedy = f'Save numbers as x.astype("float32"), and bit patterns as x.view("V{given.itemsize}")'
        if not _is_usual_data(found[tensor.name]):
            raise InputError(f"{what} values that look like numbers, not like its bit patterns. {remedy}")
        notify(f"{what}, which is read as bit patterns. {remedy}")
    return found


def _is_usual_data(array: Array) -> bool:
    """Counts and pixels, if read as bits, are mostly subnormal or extreme. In 8 bits, where none is, some are NaN."""
    least = max(float(ml_dtypes.finfo(array.dtype).tiny), 1 / _USUAL_MAGNITUDE)  # type: ignore[no-untyped-call]
    with np.errstate(invalid="ignore"):
        sizes = np.abs(array.astype(np.float32))
    if array.itemsize == 1 and np.isnan(sizes).any():
        return False
    return bool(2 * np.count_nonzero((sizes >= least) & (sizes <= _USUAL_MAGNITUDE)) >= np.count_nonzero(sizes))


def is_foreign(dtype: np.dtype[np.generic]) -> bool:
    """Whether NumPy's files lack the type."""
    return dtype.type.__module__ == "ml_dtypes"
