"""Runs a chain of kernels a block of rows at a time, so that what passes between them never leaves the cache.

Attention is such a chain: the scores, their softmax and the product with the values each work row by row. Its memory
then grows with the length of the sequence, and not with its square.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tosa_core.graph.nodes import Shape
from tosa_core.host.aligned import aligned
from tosa_core.ir.kernel import Kernel
from tosa_core.ir.matrix_product import MatrixProduct
from tosa_core.ir.program import Program, Step
from tosa_core.ir.region import Region
from tosa_core.ir.views import POSITIONS, Buffer, View, contiguous_strides
from tosa_core.transforms.tiling import local_region

LONGEST_CHAIN = 24  # kernels looked at, those that move ahead of it included
LONG_ROW_BYTES = 1024


class BlockLimits(NamedTuple):
    least_saved: int  # bytes of the largest buffer that becomes local
    tile: int  # bytes that one block of that buffer should have
    least_product_rows: int  # in a block, if each block reads a product's whole right operand
    suits: Callable[[Kernel], bool]  # whether a kernel may be a stage


def run_in_row_blocks(program: Program, limits: BlockLimits) -> int:
    """Returns the number of chains."""
    users = program.users()
    chains = 0
    for block in program.blocks():
        steps: list[Step] = []
        at = 0
        while at < len(block):
            chain = _chain(block[at : at + LONGEST_CHAIN], users, limits)
            steps += [*chain.ahead, *_regions(chain, limits)] if chain else [block[at]]
            at += len(chain.ahead) + len(chain.stages) if chain else 1
            chains += chain is not None
        block[:] = steps
    return chains


class _Chain(NamedTuple):
    sides: Shape  # of the rows, cut wherever any stage's axes cut them
    stages: list[Kernel]
    ahead: list[Kernel]  # those between the stages that do not depend on them
    local: list[Buffer]


def _chain(steps: Sequence[Step], users: Counter[Buffer], limits: BlockLimits) -> _Chain | None:
    """The longest that starts with the first step and ends with a reader of a large local buffer."""
    first = steps[0]
    if not isinstance(first, Kernel):
        return None
    # A reduction of large rows starts a chain too, whose next stage finds them still in the cache.
    starts_small = all(store.view.buffer.nbytes < limits.least_saved for store in first.stores)
    reduces_rows = len(first.reduced) == 1 and _read_again(first, steps[1:2], limits.least_saved)
    if starts_small and not reduces_rows:
        return None
    rows, cuts = math.prod(first.shape) if reduces_rows else _row_count(first, steps), {1}
    stages: list[Kernel] = []
    ahead: list[Kernel] = []
    written: dict[Buffer, bool] = {}  # whether it is whole, and so row after row
    own: Counter[Buffer] = Counter()
    best = None
    for kernel in steps:
        if not isinstance(kernel, Kernel) or any(store.view.buffer in own for store in kernel.stores):
            break
        handed_on = written.keys() & kernel.buffers()
        if stages and not handed_on:
            ahead.append(kernel)
            continue
        its_cuts = _row_cuts(kernel, rows)
        sides = _sides_between(cuts | its_cuts) if its_cuts else None
        if not sides or not limits.suits(kernel) or not _keeps_to_its_rows(kernel, sides, written):
            break
        stages, cuts = [*stages, kernel], cuts | its_cuts
        written |= {store.view.buffer: store.view.is_whole for store in kernel.stores}
        own.update(kernel.buffers())
        local = [buffer for buffer, is_whole in written.items() if is_whole and own[buffer] == users[buffer]]
        if any(buffer.nbytes >= limits.least_saved for buffer in handed_on.intersection(local)):
            best = _Chain(sides, stages, list(ahead), local)
    return best


def _read_again(reduction: Kernel, following: Sequence[Step], least_bytes: int) -> bool:
    """Whether the next kernel reads a large buffer of which the reduction reads each element once."""
    buffers = {buffer for step in following if isinstance(step, Kernel) for buffer in step.buffers()}
    return any(each.size == reduction.work and each.nbytes >= least_bytes for each in buffers & {*reduction.buffers()})


def _row_count(first: Kernel, steps: Sequence[Step]) -> int:
    """A map whose axes have all been merged takes its rows from the reduction that reads it."""
    results = {store.view.buffer for store in first.stores}
    readers = (each for each in steps[1:] if isinstance(each, Kernel) and not results.isdisjoint(each.buffers()))
    reader = next(readers, None) if len(first.shape) == 1 else None
    if reader and reader.reduced and reader.work == first.shape[0]:
        return math.prod(reader.shape)
    return math.prod(first.shape[:-1])


def _row_cuts(kernel: Kernel, rows: int) -> set[int]:
    """How many rows each of its leading axes spans. Empty if its elements do not fall into so many rows."""
    width, rest = divmod(math.prod(kernel.shape), rows)
    spans = [math.prod(kernel.shape[axis:]) for axis in range(len(kernel.shape))]
    if rest or any(span % width and width % span for span in spans):
        return set()
    return {rows, *(span // width for span in spans if span >= width)}


def _sides_between(cuts: set[int]) -> Shape | None:
    pairs = list(itertools.pairwise(sorted(cuts, reverse=True)))
    return None if any(a % b for a, b in pairs) else tuple(a // b for a, b in pairs)


def _by_rows(kernel: Kernel, sides: Shape) -> Kernel | None:
    """The kernel with the rows' sides as its first axes."""
    width = math.prod(kernel.shape) // math.prod(sides)
    spans = (math.prod(kernel.shape[axis:]) for axis in range(len(kernel.shape)))
    shape = sides + (_sides_between({1, width, *(span for span in spans if span < width)}) or ())
    changed = kernel.reindexed(lambda view: view.reshape(shape + view.shape[len(kernel.shape) :]))
    return changed and replace(changed, shape=shape)


def _keeps_to_its_rows(kernel: Kernel, sides: Shape, written: Mapping[Buffer, bool]) -> bool:
    rank, stage = len(sides), _by_rows(kernel, sides)
    if stage is None or any(store.target.args or store.view.buffer.mutable for store in kernel.stores):
        return False
    for dot in (node for node in kernel.reductions() if node.op == "dot"):
        right = dot.args[1].view
        if (
            right is None
            or right.buffer in written
            or kernel.shape[-1] == 1
            or stage.shape[rank:][-1:] != kernel.shape[-1:]
        ):
            return False
    for node in stage.nodes():
        view = node.view
        if view and view.buffer is POSITIONS and any(view.strides[:rank]):
            return False
        if view and view.buffer in written:
            width = view.buffer.size // math.prod(sides)
            first, last = view.permute(range(rank, len(view.shape))).extent
            is_aligned = view.strides[:rank] == tuple(stride * width for stride in contiguous_strides(sides))
            if not (written[view.buffer] and node.op == "load" and is_aligned and first >= 0 and last < width):
                return False
    return True


def _regions(chain: _Chain, limits: BlockLimits) -> list[Region]:
    """One for the whole blocks, and one for the rows that are left, if no block divides them."""
    *outer, side = chain.sides
    row_bytes = max(buffer.nbytes for buffer in chain.local) // math.prod(chain.sides)
    has_products = any(MatrixProduct.of(stage) for stage in chain.stages)
    wanted = min(max(limits.tile // row_bytes, limits.least_product_rows if has_products else 1), side)
    divisors = (each for each in range(-(-2 * wanted // 3), min(2 * wanted, side) + 1) if side % each == 0)
    rows = min(divisors, key=lambda each: abs(math.log(each / wanted)), default=wanted)
    stages = [_by_rows(stage, chain.sides) for stage in chain.stages]

    def region(start: int, blocks: int, length: int) -> Region:
        def in_blocks(view: View) -> View:
            is_local = view.buffer in chain.local
            view = _with_aligned_rows(view, chain.sides) if is_local else view
            part = view.along(len(outer), 0 if is_local else start, blocks * length)
            return part.split(len(outer), blocks, length)

        tiles = (*outer, blocks)
        cut = [each.with_views(in_blocks, (*tiles, length, *each.shape[len(tiles) :])) for each in stages if each]
        return local_region(tiles, cut, chain.local)

    left = side % rows
    return [region(0, side // rows, rows), *([region(side - left, 1, left)] if left else [])]


def _with_aligned_rows(view: View, sides: Shape) -> View:
    """A vector that lies across two cache lines takes twice as long, so a local buffer's long rows start at lines."""
    item, width = view.buffer.dtype.itemsize, view.buffer.size // math.prod(sides)
    pitch = width if width * item < LONG_ROW_BYTES else aligned(width * item) // item
    return view._replace(strides=(*(each * pitch for each in contiguous_strides(sides)), *view.strides[len(sides) :]))
