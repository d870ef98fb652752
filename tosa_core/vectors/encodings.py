"""An array as a raw file, as words for `$readmemh`, or as a C header. All are in row-major order."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tosa_core.arrays.array_files import as_stored
from tosa_core.graph.dtypes import Array

_VALUES_A_LINE = 16


class Vector(NamedTuple):
    identifier: str  # legal in C, in Verilog and as a file's name
    name: str
    bits: int  # that TOSA gives an element, which may be fewer than its cell has
    array: Array


def _cells(array: Array, order: str) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}").astype(f"{order}u{array.itemsize}")


def raw(vector: Vector) -> Iterator[bytes]:
    yield _cells(vector.array, "<").tobytes()


def readmemh(vector: Vector) -> Iterator[bytes]:
    """One element a line, at its width in TOSA, since a simulator warns of digits that its memory has no room for."""
    digits, array = -(-vector.bits // 4), vector.array
    text = np.frombuffer(binascii.hexlify(_cells(array, ">").tobytes()), np.uint8).reshape(-1, 2 * array.itemsize)
    yield np.pad(text[:, -digits:], ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes()


def c_header(vector: Vector) -> Iterator[bytes]:
    """Floats narrower than fp32 are bit patterns, since C has no such types."""
    array, name = as_stored(vector.array).reshape(-1), vector.identifier
    literal: Callable[..., str] = _integer_literal
    if array.dtype == np.float32:
        element, literal = "float", _float_literal
    else:
        array = array if array.dtype.kind == "i" else array.view(f"u{array.itemsize}")
        element = f"{array.dtype.name}_t"
    yield f"#pragma once\n#include <math.h>\n#include <stdint.h>\n\n#define {name.upper()}_SIZE {array.size}\n".encode()
    yield f"/* Shape {list(vector.array.shape)} */\nstatic const {element} {name}[{max(array.size, 1)}] = {{\n".encode()
    values = array.tolist() or [0]
    for start in range(0, len(values), _VALUES_A_LINE):
        yield f"    {', '.join(map(literal, values[start : start + _VALUES_A_LINE]))},\n".encode()
    yield b"};\n"


def c_index(tables: Mapping[str, Sequence[Vector]]) -> str:
    """A header that includes all others and lists their arrays, so that one program can check any model."""
    lines = ["#pragma once", "#include <stddef.h>"]
    lines += dict.fromkeys(f'#include "{vector.identifier}.h"' for vectors in tables.values() for vector in vectors)
    lines += ["", "typedef struct { const char *name; const void *data; size_t bytes; } tosa_vector;"]
    for role, vectors in tables.items():
        lines += [
            "",
            f"#define TOSA_{role.upper()}_COUNT {len(vectors)}",
            f"static const tosa_vector tosa_{role}s[] = {{",
        ]
        lines += [f"    {{{_string_literal(each.name)}, {each.identifier}, {each.array.nbytes}}}," for each in vectors]
        lines += ["    {NULL, NULL, 0},", "};"]
    return "\n".join([*lines, ""])


def _integer_literal(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else str(value)


def _float_literal(value: float) -> str:
    """Nine digits name an fp32 exactly. A NaN keeps its sign, so that the array has the bytes of the raw file."""
    if math.isfinite(value):
        return f"{value:.8e}f"
    return "-" * (math.copysign(1, value) < 0) + ("NAN" if math.isnan(value) else "INFINITY")


def _string_literal(text: str) -> str:
    escaped = re.sub(rb"[^\w .:/;-]", lambda match: b"\\%03o" % match[0][0], text.encode(errors="backslashreplace"))
    return f'"{escaped.decode()}"'


# By the name of each format: its files' suffix, and what writes them.
ENCODINGS = {"bin": (".bin", raw), "hex": (".hex", readmemh), "c": (".h", c_header)}
