"""The name of every optional way to run faster. docs/fast-paths.md says what each does."""

from __future__ import annotations

import enum


class FastPath(enum.StrEnum):
    """Tests force each of these, switch it off, and fail if it never fires, so a new one must be named here."""

    # The core's.
    FUSION = enum.auto()
    PLACEMENT = enum.auto()
    LINE_FIT = enum.auto()
    TABLE = enum.auto()
    IN_PLACE = enum.auto()
    NARROW_BUFFERS = enum.auto()
    REPEATED_CHANNELS = enum.auto()
    BLENDED_ROWS = enum.auto()
    PACKED_POSITION = enum.auto()
    RESIZE_PHASES = enum.auto()
    SEPARABLE_POOL = enum.auto()
    # Both compilers'.
    TILED_TRANSPOSE = enum.auto()
    MATRIX_TEMPLATE = enum.auto()
    UNROLLED_WINDOWS = enum.auto()
    DEPTHWISE_TEMPLATE = enum.auto()
    # The CPU's.
    WINOGRAD = enum.auto()
    FLOAT_WINOGRAD = enum.auto()
    BANDS = enum.auto()
    CUT_SUMS = enum.auto()
    SPLIT_BYTES = enum.auto()
    ROW_BLOCKS = enum.auto()
    CROSSED_PRODUCT = enum.auto()
    GROUPED_PIXELS = enum.auto()
    SCATTERED_ROWS = enum.auto()
    WIDENED_PANELS = enum.auto()
    NARROW_WEIGHTS = enum.auto()
    ASSEMBLY_LOOP = enum.auto()
    UNROLLED_EPILOGUE = enum.auto()
    SEPARATE_EPILOGUE = enum.auto()
    FLOAT_RESCALE = enum.auto()
    SATURATION = enum.auto()
    PACK_ORDER = enum.auto()
    BYTE_TABLE = enum.auto()
    INTERLEAVED_STORE = enum.auto()
    COMBINED_ROWS = enum.auto()
    FLAT_LANES = enum.auto()
    WORD_TABLE = enum.auto()
    SHARED_CODE = enum.auto()
    BORROWED_ARRAYS = enum.auto()
    THREADS = enum.auto()
    # The GPU's.
    WGMMA = enum.auto()
    SPLIT_K = enum.auto()
    SPLIT_REDUCTION = enum.auto()
    ROW_TEMPLATE = enum.auto()
    JOINED_ROWS = enum.auto()
    TRANSPOSED_OPERAND = enum.auto()
    FOLDED_ZERO_POINTS = enum.auto()
    FOLDED_COPY = enum.auto()
    JOINED_PRODUCTS = enum.auto()
    LARGE_TILES = enum.auto()
    TRANSPOSED_TILES = enum.auto()
    CHAINED_PRODUCTS = enum.auto()
    CHAINED_WINDOWS = enum.auto()
    CHAINED_ROWS = enum.auto()
    CHAINED_HALOS = enum.auto()
    GUARDED_LAUNCHES = enum.auto()
