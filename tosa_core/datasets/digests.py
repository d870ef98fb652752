"""Checksums of samples' inputs, by which a resumed run knows whether a stored result is for the same ones."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping

import numpy as np

from tosa_core.graph.dtypes import Array

_SHA256_DIGITS = 64


def digests_of(stacks: Mapping[str, Array], count: int) -> list[bytes]:
    """For samples along the arrays' first side: a CRC-32 and a 64-bit sum. SHA-256 takes as long as a small model."""
    checks, sums = [0] * count, np.zeros(count, np.uint64)
    for name, stack in sorted(stacks.items()):
        rows = np.ascontiguousarray(stack).reshape(count, stack.size // count).view(np.uint8)
        checks = list(map(zlib.crc32, rows, map(zlib.crc32, [_description(name, stack[0, ...])] * count, checks)))
        sums += rows[:, : rows.shape[1] // 8 * 8].view("<u8").sum(1, np.uint64)
    return [b"%08x%016x" % pair for pair in zip(checks, sums.tolist(), strict=True)]


def is_digest_of(stored: bytes, digest: bytes, inputs: Mapping[str, Array]) -> bool:
    """`digest` is that of the inputs. The first release stored their SHA-256."""
    if len(stored) != _SHA256_DIGITS:
        return stored == digest
    earlier = hashlib.sha256()
    for name, array in sorted(inputs.items()):
        earlier.update(_description(name, array) + array.tobytes())
    return stored == earlier.hexdigest().encode()


def _description(name: str, array: Array) -> bytes:
    return repr((name, array.dtype.str, array.shape)).encode()
