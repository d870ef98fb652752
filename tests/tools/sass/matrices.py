"""Tensor cores, with the layouts that the PTX manual gives for `mma` and `wgmma`.

Every product here is 32 bytes deep. Of each 8 rows, lane l of a warp has a part of row l / 4.
"""

import ml_dtypes
import numpy as np

from sass.accesses import require_inside
from sass.errors import KernelError, UnsupportedError
from sass.instructions import decodes
from sass.operands import joined, mapped, match, plain, to_word
from sass.rounding import to_single
from sass.threads import WARP

WARPGROUP = 4 * WARP
BYTES = {"S8": np.int8, "U8": np.uint8}
SWIZZLE_128 = 1


def _factor_types(instruction):
    if instruction.opcode[0] == "I":
        return [BYTES[instruction.require(*BYTES)] for _ in "ab"]
    instruction.require("F32")
    return [ml_dtypes.bfloat16 if instruction.take("BF16") else np.float16] * 2


def _accumulator(types, target, addend, columns):
    """Adds the product of two stacks of matrices, given as their rows' bytes, to the sums that warps hold."""
    registers, integral = range(columns // 2), types[0] in BYTES.values()
    readers, writers = [plain(addend, skip) for skip in registers], [to_word(target, skip) for skip in registers]
    exact = np.float32 if integral else np.float64  # 32 products of bytes stay below 2 ** 24

    def accumulate(threads, left, right):
        a, b = (rows.view(dtype).astype(exact) for rows, dtype in zip((left, right), types, strict=True))
        # In each 16 x 8 fragment a lane has two neighbours of a row, and then the two that are 8 rows below.
        fragments = (a @ b.swapaxes(1, 2)).reshape(-1, 2, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)
        products = fragments.astype(np.int32 if integral else exact, order="C").reshape(len(registers), -1)
        for product, before, write in zip(products, [read(threads) for read in readers], writers, strict=True):
            if integral:
                write(threads, product + before.view(np.int32))
            else:  # as near as is known to how the hardware rounds
                write(threads, to_single(product + before.view(np.float32), "RZ"))

    return accumulate


def _fragment(text, rows):
    """Reads a matrix for each warp. Registers go down through the groups of 8 rows, then on by 16 bytes."""
    readers = [plain(text, skip) for skip in range(rows // 4)]

    def read(threads):
        words = np.stack([threads.each(each(threads)) for each in readers]).reshape(2, rows // 8, -1, 8, 4)
        return np.ascontiguousarray(words.transpose(2, 1, 3, 0, 4)).reshape(-1, rows, 8)

    return read


@decodes("IMMA", "HMMA")
def warp_product(instruction):
    instruction.require("16832" if instruction.opcode == "IMMA" else "16816")
    target, left, right, addend = instruction.expect(4)
    accumulate = _accumulator(_factor_types(instruction), target, addend, 8)
    read_left, read_right = _fragment(left.removesuffix(".ROW"), 16), _fragment(right.removesuffix(".COL"), 8)

    def step(threads):
        threads.require_whole(WARP)
        accumulate(threads, read_left(threads), read_right(threads))

    return step


def _tile(descriptors, skip, rows):
    """Reads a matrix for each warpgroup, from where its descriptor says in shared memory."""
    read_descriptor = mapped(joined, plain(descriptors, skip), plain(descriptors, skip + 1))
    row = np.arange(rows)[:, None]

    def read(threads):
        held, active = threads.each(read_descriptor(threads)).reshape(-1, WARPGROUP), threads.active[::WARPGROUP]
        if (held != held[:, :1])[active].any():
            raise KernelError("the warps of a warpgroup have different descriptors")
        descriptor = np.where(active, held[:, 0], held[active.argmax(), 0]).astype(np.int64)[:, None, None]
        if (descriptor >> 62 != SWIZZLE_128).any() or (descriptor >> 49 & 7).any():
            raise UnsupportedError("a descriptor with a base offset, or without the 128-byte swizzle")
        start, stride = ((descriptor >> field & 0x3FFF) * 16 for field in (0, 32))
        addresses = start + row // 8 * stride + row % 8 * 128 + (0, 16)
        addresses ^= (addresses >> 7 & 7) << 4
        require_inside("shared", addresses, 16, threads.shared)
        addresses += threads.block[::WARPGROUP, None, None] * threads.shared_stride
        return threads.shared_data.view("V16").take(addresses >> 4)

    return read


@decodes("IGMMA", "HGMMA")
def warpgroup_product(instruction):
    depth = 32 if instruction.opcode == "IGMMA" else 16
    columns = int(instruction.require(*(f"64x{each}x{depth}" for each in range(8, 257, 8))).split("x")[1])
    # `gsb0` is the scoreboard that a wait looks at. A false predicate leaves the addend out.
    form = r"(\w+) gdesc\[(\w+)\] (\w+)( !UPT)?( gsb0)?"
    target, descriptors, addend, afresh, commits = match(form, " ".join(instruction.operands)).groups()
    accumulate = _accumulator(_factor_types(instruction), target, "RZ" if afresh else addend, columns)
    read_left, read_right = _tile(descriptors, 0, 64), _tile(descriptors, 2, columns)
    sums = range(int(target[1:]), int(target[1:]) + columns // 2)

    def step(threads):
        threads.require_whole(WARPGROUP)
        accumulate(threads, read_left(threads), read_right(threads))
        threads.accumulating[sums] = np.where(threads.active, 0, threads.accumulating.get(sums, -1))
        for ages in threads.accumulating.values() if commits else ():
            ages += threads.active & (ages >= 0)

    return step


@decodes("WARPGROUP")
def await_warpgroup(instruction):
    """Sums are made at once here, but belong to the tensor cores until a wait leaves their group behind."""
    if instruction.take("ARRIVE"):
        return lambda threads: None
    instruction.require("DEPBAR")
    instruction.require("LE")
    pending = int(match(r"gsb0 (\w+)", " ".join(instruction.operands))[1], 16)

    def step(threads):
        for ages in threads.accumulating.values():
            ages[threads.active & (ages > pending)] = -1
        threads.accumulating = {sums: ages for sums, ages in threads.accumulating.items() if (ages >= 0).any()}

    return step


def require_awaited(threads, registers):
    for sums, ages in threads.accumulating.items():
        if any(each in sums for each in registers) and (threads.active & (ages >= 0)).any():
            raise KernelError("the sums of a wgmma are used before it has been awaited")
