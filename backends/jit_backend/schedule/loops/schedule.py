"""What is decided about such a kernel."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import NamedTuple

from tosa_core.ir import Buffer, Kernel, Store

# Up to this stride, a load reads the elements between too and shuffles them away.
SHUFFLED_STRIDE = 4
UNROLLED_TAPS, UNROLLED_NODES = 49, 600


class LoopForm(enum.Enum):
    PLAIN = enum.auto()
    # The vectors run along the reduced axis. Those of `copies` rows are then combined into one vector of their totals.
    COMBINED_ROWS = enum.auto()
    # The copies follow an operand that the vectors cut across, which is loaded in blocks and transposed in registers.
    TRANSPOSED = enum.auto()
    TRANSPOSED_ROWS = enum.auto()  # the same, with the steps of a reduction in place of the copies
    # The lanes run on through the short axes after `axis`, which moves by `copies` in each trip.
    FLAT_LANES = enum.auto()
    # The copies are neighbouring windows. They go down their rows in one loop, and share each row's loads.
    WINDOW_ROWS = enum.auto()


class LoopSchedule(NamedTuple):
    kernel: Kernel
    axis: int  # the vectors'; it may be the last reduced axis
    lanes: int
    order: list[int]  # of the loops, outermost first
    unrolled: int | None = None  # an axis along which one trip takes several steps
    copies: int = 1
    form: LoopForm = LoopForm.PLAIN
    aliases: Mapping[Buffer, Buffer] = {}  # the program's buffers, for any that the kernel sees in a wider type

    def interleaves(self, store: Store) -> bool:
        """Whether the unrolled copies together store one run of memory."""
        if self.unrolled is None or store.target.op != "load":
            return False
        return store.view.strides[self.unrolled] == 1 and store.view.strides[self.axis] == self.copies
