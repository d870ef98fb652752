"""Writes a folder with one call's inputs and golden results, and a manifest of them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tosa_core.arrays.conversion import caller_dtype, converted
from tosa_core.contract.options import Options
from tosa_core.diffing.bounds import inexact_tensors
from tosa_core.graph import Graph, Tensor
from tosa_core.graph.dtypes import Array
from tosa_core.host.files import atomic_write, make_folder
from tosa_core.runtime.model import Model
from tosa_core.runtime.tracing import Traced, only_traced
from tosa_core.vectors.encodings import ENCODINGS, Vector, c_index

MANIFEST = "manifest.json"
_NAME_LENGTH = 40


def write_vectors(
    graph: Graph, inputs: Mapping[str, Array], folder: Path, encoding: str, layers: Traced = False
) -> int:
    """The results are the baseline's, with variables at their initial values. Returns how many tensors it wrote."""
    model = Model(graph, "numpy", Options(optimize=False), trace=layers, once=True)
    results = model.run(inputs)
    given = {each.name: converted(inputs[each.name], each, each.name).view(caller_dtype(each)) for each in model.inputs}
    arrays = {
        "input": given,
        "output": {each.name: results[each.name] for each in model.outputs},
        "layer": only_traced(results, graph, layers) if layers else {},
    }
    tensors = {each.name: each for each in (*graph.tensors(), *model.inputs, *model.outputs)}
    makers = {each.name: operator for operator in graph.operators for each in operator.outputs}
    inexact = {each.name for each in inexact_tensors(graph)}
    suffix, encode = ENCODINGS[encoding]
    manifest: dict[str, Any] = {"format": encoding, "byte_order": "little", "order": "row-major"}
    tables: dict[str, list[Vector]] = {}
    for role, named in arrays.items():
        # A layer that is an output has the output's file, since a dump may have each tensor only once.
        written = {each.name: each for each in tables.get("output", ())}
        tables[role] = [
            written.get(name) or Vector(_identifier(role, place, name), name, tensors[name].dtype.bits, array)
            for place, (name, array) in enumerate(named.items())
        ]
        manifest[f"{role}s"] = entries = [_entry(each, tensors[each.name], suffix) for each in tables[role]]
        for vector, entry in zip(tables[role], entries, strict=True):
            if role != "input":
                entry["exact"] = vector.name not in inexact
            if role == "layer" and vector.name in makers:
                entry |= {"operator": makers[vector.name].kind, "layer": makers[vector.name].layer}
    vectors = {vector.identifier: vector for table in tables.values() for vector in table}
    for identifier, vector in vectors.items():
        with atomic_write(make_folder(folder) / (identifier + suffix)) as file:
            file.writelines(encode(vector))
    if encoding == "c":
        write_text(folder / "vectors.h", c_index(tables))
    once = {vector.name: vector.identifier for vector in reversed(vectors.values())}  # an output may be an input
    write_json(folder / "map.json", {identifier: name for name, identifier in reversed(once.items())})
    write_json(folder / MANIFEST, manifest)
    return len(vectors)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with atomic_write(make_folder(path.parent) / path.name) as file:
        file.write(text.encode())


def _identifier(role: str, place: int, name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", f"{role}_{place}_{name[:_NAME_LENGTH]}").rstrip("_")


def _entry(vector: Vector, tensor: Tensor, suffix: str) -> dict[str, Any]:
    array = vector.array
    return {
        "name": vector.name,
        "file": vector.identifier + suffix,
        "identifier": vector.identifier,
        "type": f"{'u' * (array.dtype.kind == 'u')}{tensor.dtype}",
        "shape": list(array.shape),
        "elements": array.size,
        "bits": vector.bits,
        "element_bytes": array.itemsize,
        "quantization": tensor.quantization and tensor.quantization._asdict(),
    }
