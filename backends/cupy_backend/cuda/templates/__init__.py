"""The hand-written CUDA that generated kernels are built from.

`device.cuh` and `tensor_cores.cuh` hold everything that only a GPU can run. The emulator has a twin of each.
"""

from __future__ import annotations

import functools
from pathlib import Path

# In the order in which they build on one another.
BASICS = ("types", "device", "arithmetic", "vectors", "bytes")
HEADERS = (*BASICS, "rows", "tensor_cores", "multipliers", "loaders", "product", "chain")


@functools.cache
def header(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cuh").read_text("utf-8")
