"""Makes regions whose tiles are rows: a reduction of each row, with the kernels after it that work on the same rows.

That makes one region of a softmax or a layer norm.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from tosa_core.ir.kernel import Kernel
from tosa_core.ir.program import Program, Step
from tosa_core.ir.region import Region
from tosa_core.ir.views import Buffer, View
from tosa_core.transforms.tiling import local_region

MAX_NODES = 600


def make_row_regions(program: Program, by_rows: set[Kernel], widest_joined: int) -> None:
    """Each of `by_rows` starts a region, or joins one. The stages of one with several are (rows,) or (rows, width)."""
    users = program.users()
    for block in program.blocks():
        steps: list[Step] = []
        for step in block:
            last = steps[-1] if steps else None
            if not (
                isinstance(step, Kernel) and isinstance(last, Region) and _join(last, step, by_rows, widest_joined)
            ):
                steps.append(Region(step.shape, [step]) if step in by_rows else step)
        block[:] = [_with_locals(step, users) if isinstance(step, Region) else step for step in steps]


def _with_locals(region: Region, users: Counter[Buffer]) -> Region:
    own = Counter(buffer for stage in region.stages for buffer in stage.buffers())
    written = (store.view for stage in region.stages[:-1] for store in stage.stores)
    local = [view.buffer for view in written if view.is_whole and own[view.buffer] == users[view.buffer]]
    return local_region(region.tiles, region.stages, local) if local else region


def _join(chain: Region, kernel: Kernel, by_rows: set[Kernel], widest: int) -> bool:
    rows, width = math.prod(chain.tiles), math.prod(chain.stages[0].reduced)
    if chain.stages[0].reduced != (width,) or width > widest or (kernel.reduced and kernel not in by_rows):
        return False
    first, stage = _as_stage(chain.stages[0], rows, width), _as_stage(kernel, rows, width)
    if first is None or stage is None:
        return False
    stages = [first, *chain.stages[1:]]
    made = {store.view.buffer: store.view for each in stages for store in each.stores}
    stores = [store for each in (*stages, stage) for store in each.stores]
    handed_on = [node for node in stage.reads() if node.view and node.view.buffer in made]
    touched = {buffer for each in stages for buffer in each.buffers()}
    if (
        not handed_on
        or any(
            node.args or node.view not in readable_as(made[node.view.buffer], width) for node in handed_on if node.view
        )
        or any(store.target.args or store.view.buffer.mutable for store in stores)
        or any(store.view.buffer in touched for store in stage.stores)
        or sum(len(each.nodes()) for each in (*stages, stage)) > MAX_NODES
    ):
        return False
    chain.tiles, chain.stages = (rows,), [*stages, stage]
    return True


def readable_as(stored: View, width: int) -> tuple[View, ...]:
    """The views through which a row would read back only what it has itself computed."""
    return (
        (stored, stored.strided((*stored.shape, width), (*stored.strides, 0))) if len(stored.shape) == 1 else (stored,)
    )


def _as_stage(kernel: Kernel, rows: int, width: int) -> Kernel | None:
    size = math.prod(kernel.shape)
    if kernel.reduced not in ((), (width,)) or size not in (rows, rows * width) or kernel.work > rows * width:
        return None
    shape = (rows,) if size == rows else (rows, width)
    stage = kernel.reindexed(lambda view: view.reshape((rows,) if view.size == rows else (rows, width)))
    return stage and replace(stage, shape=shape)
