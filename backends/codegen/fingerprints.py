"""The parts of a cache key that stand for a graph, and for the code that compiles it."""

from __future__ import annotations

import functools
import hashlib
import importlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from tosa_core.host import sources
from tosa_core.host.snapshots import ConstantPages
from tosa_core.plugin import Graph, Tensor


def of_graph(graph: Graph) -> str:
    """Structure, types, shapes, attributes and constants. Names and source locations decide no code."""
    digest, graphs = hashlib.sha256(), {each: number for number, each in enumerate(graph.graphs())}
    numbers: dict[Tensor, int] = {}

    def numbered(tensors: list[Tensor]) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

    def spelled(value: Any) -> Any:
        return graphs[value] if isinstance(value, Graph) else value.tolist() if isinstance(value, np.ndarray) else value

    for each in graphs:
        operators = [
            (op.kind, numbered(op.inputs), numbered(op.outputs), {k: spelled(v) for k, v in op.attributes.items()})
            for op in each.operators
        ]
        state = [numbered(list(pair)) for pair in each.state]
        digest.update(repr((numbered(each.inputs), numbered(each.outputs), operators, state)).encode())
    digest.update(repr([(each.dtype.label, each.shape, each.data is None) for each in numbers]).encode())
    pages = ConstantPages(graph)
    for tensor in numbers:
        if tensor.data is not None:
            digest.update(np.ascontiguousarray(tensor.data).reshape(-1).view(np.uint8).data)
            pages.release(tensor.data.nbytes)
    return digest.hexdigest()


def of_packages(*names: str) -> str | None:
    """Every file of these packages, and the libraries that fold constants.

    None if the files may not be the code that is running: they are in an archive, or have changed since the import.
    """
    parts = (name.split(".") for name in names)
    folders = tuple(str(Path(importlib.import_module(top).__path__[0], *inner)) for top, *inner in parts)
    try:
        digest = _contents(folders)
        is_settled = all(map(sources.is_unchanged, folders))
    except (OSError, ValueError):
        return None
    return f"{digest} {np.__version__} {ml_dtypes.__version__}" if is_settled else None


@functools.cache
def _contents(folders: tuple[str, ...]) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(sources.files(folder)):
            content = Path(path).read_bytes()
            digest.update(repr((path.removeprefix(folder), len(content))).encode() + content)
    return digest.hexdigest()
