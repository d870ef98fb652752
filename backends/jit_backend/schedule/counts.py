"""How many vectors or tiles cover a side."""

from __future__ import annotations


def steps(side: int, step: int) -> int:
    return -(-side // step)


def vector_lanes(side: int, most: int, whole: int = 8) -> int:
    """A power of two that covers the side in few steps, with little overlap. Fewer than `whole` are no quicker."""
    lanes = min(1 << side.bit_length() - 1, most)
    while lanes > max(whole, 8) and steps(side, lanes) * lanes > 1.2 * steps(side, lanes // 2) * (lanes // 2):
        lanes //= 2
    return lanes
