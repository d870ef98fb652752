"""The ways in which a card multiplies tiles, as data. Each is a template of `cuda/templates/multipliers.cuh`."""

from __future__ import annotations

from typing import Literal, NamedTuple

# Warps down and across a block, then fragments of 16 x 8 down and across a warp.
BlockShape = tuple[int, int, int, int]
_BY_WARPS = ((2, 4, 4, 4), (4, 2, 2, 4), (2, 2, 2, 4), (4, 1, 2, 4), (4, 1, 1, 4), (2, 1, 1, 4), (1, 1, 1, 4))
# Four warps together have 64 rows.
_BY_WARP_GROUPS = ((8, 1, 1, 16), (8, 1, 1, 8), (4, 1, 1, 16), (4, 1, 1, 8), (8, 1, 1, 4), (4, 1, 1, 4))
# 128 x 256 and 256 x 128. They fetch a quarter less for each sum, but one block fills a multiprocessor's registers.
LARGE_SHAPES = ((8, 1, 1, 32), (16, 1, 1, 16))


class Multiplier(NamedTuple):
    name: str
    # The template's arguments after the tiling. `cuda/tiled_products.py` spells each.
    arguments: tuple[Literal["sum type", "element type", "factors", "wide weights"], ...]
    shapes: tuple[BlockShape, ...]
    steps: tuple[int, ...]  # the bytes of depth that it can take at a time, the longest first
    # The same where the operands come in small or unaligned pieces, which cost registers for each one in a step.
    ragged_steps: tuple[int, ...]


PLAIN = Multiplier("Plain", ("sum type", "element type"), _BY_WARPS, (64, 32), (64, 32))
MMA = Multiplier("Mma", ("sum type", "factors"), _BY_WARPS, (128, 64, 32), (64, 32))
MMA_OF_BYTES = Multiplier("MmaOfBytes", ("wide weights",), _BY_WARPS, (64,), (64,))
WGMMA = Multiplier("Wgmma", ("sum type", "factors"), _BY_WARP_GROUPS + LARGE_SHAPES, (128,), (128,))
MAX_TILINGS = max(len(each.shapes) for each in (PLAIN, MMA, MMA_OF_BYTES, WGMMA))
