"""Lets kernels use a large input or output where the caller has it, in place of a copy in the arena."""

from __future__ import annotations

import mmap
import sys
import weakref
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from tosa_core.host.aligned import SLACK
from tosa_core.plugin import Array

KEPT_OUTPUTS = 2  # a caller often holds one call's outputs during the next
MOST_ALLOCATIONS = SLACK // 16 + 1  # each is at least 16 bytes further into its page


class Borrower:
    """Serves the inputs and outputs at `places`. Each of the kernels' `pointers` has an area and an offset in it."""

    def __init__(self, places: Mapping[int, Array], pointers: Array, areas: Array, offsets: Array) -> None:
        """`areas` count the places in order, and are negative for any other memory."""
        self._places, self._pointers = places, pointers
        self._own = {at: array.ctypes.data for at, array in places.items()}
        self._slots = np.flatnonzero(areas >= 0)
        self._areas, self._offsets = areas[self._slots], offsets[self._slots]
        self._given = {at: deque[Array](maxlen=KEPT_OUTPUTS) for at in places}

    def borrow(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """Points the kernels at each input and at a new array for each output, where that is safe. Returns those."""
        borrowed, addresses = {}, []
        for at, own in self._places.items():
            array, address = (inputs[at], _address(inputs[at], own)) if at < len(inputs) else self._output(at)
            addresses.append(address or self._own[at])
            if address:
                borrowed[at] = array
        self._pointers[self._slots] = np.array(addresses, np.int64)[self._areas] + self._offsets
        return borrowed

    def _output(self, at: int) -> tuple[Array, int]:
        """An earlier one to which nothing refers any more, if any. New memory costs a page fault for every page."""
        given, own = self._given[at], self._places[at]
        for _ in range(len(given)):
            result, unseen = given.popleft(), np.empty(0)
            if sys.getrefcount(result) > sys.getrefcount(unseen):
                given.append(result)
            elif result.flags.writeable and not weakref.getweakrefcount(result) and (address := _address(result, own)):
                break
        else:
            # The allocator would hand out an unsuitable place again and again, unless that is held meanwhile.
            held = [np.empty_like(own)]
            while not (address := _address(result := held[-1], own)) and len(held) < MOST_ALLOCATIONS:
                held.append(np.empty_like(own))
        if address:
            given.append(result)
        return result, address


def _address(array: Array, like: Array) -> int:
    """0 unless kernels can use it. They read a little past its end, which is harmless only within its last page."""
    flags, address = array.flags, array.ctypes.data
    is_alike = flags.c_contiguous and flags.aligned and array.dtype == like.dtype and array.shape == like.shape
    return address if is_alike and -(address + array.nbytes) % mmap.PAGESIZE >= SLACK else 0
