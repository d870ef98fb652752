"""Writes a chain as one kernel, in which a block does each member in turn for its own rows."""

from __future__ import annotations

import numpy as np

from tosa_core.ir import Compilation, Region, View
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.code import Code, Launch, c_type
from tosa_cupy_backend.cuda.elements import write_chained_elements
from tosa_cupy_backend.cuda.rows import write_chained_rows
from tosa_cupy_backend.cuda.tiled_products import HEADERS, write_chained_product
from tosa_cupy_backend.schedule.chain_layouts import ChainLayout
from tosa_cupy_backend.schedule.chains import Chain
from tosa_cupy_backend.schedule.halos import Halo


def render_chain(chain: Chain, layout: ChainLayout, card: Card, compilation: Compilation) -> Launch:
    """The members see the block's `count` rows, from `top` on in `batch`, which is from `first` on in all batches.

    Each defines `slot`, the number within the block of the row that it reads, and `own_slot`, of the one it writes.
    """
    code = Code(*chain.stages)
    down = layout.blocks // layout.batches
    code.line(f"const Count batch = blockIdx.x / {down}, top = blockIdx.x % {down} * {layout.used_rows};")
    left = f"{layout.batch_rows} - top" if layout.batch_rows % layout.used_rows else layout.used_rows
    code.line(f"const Count count = least<Count>({left}, {layout.used_rows});")
    code.line(f"[[maybe_unused]] const Count first = batch * {layout.batch_rows} + top;")
    for buffer, held in layout.held.items():
        code.held[buffer] = code.name("Held")
        code.preamble.append(f"using {code.held[buffer]} = Held<{c_type(buffer.dtype)}, {', '.join(map(str, held))}>;")
    code.local = chain.local
    if layout.halo:
        _open_halo(code, layout.halo, layout.threads)
    for number, member in enumerate(chain.members):
        if number:
            code.line("__syncthreads();")
        if isinstance(member, Region):
            write_chained_rows(code, member, layout)
        elif member in layout.sweeps:
            write_chained_product(code, member, layout, card)
        else:
            write_chained_elements(code, member, layout, compilation)
    label = (
        f", chained by {layout.used_rows} rows, tile {' '.join(str(each.tiling) for each in layout.sweeps.values())}"
    )
    return code.launch("chain", layout.blocks, layout.threads, layout.shared_bytes, ("rows", *HEADERS, "chain"), label)


def _open_halo(code: Code, halo: Halo, threads: int) -> None:
    code.halo = buffer = halo.result.buffer
    code.line(f"const i32* const stretch = {code.pointer(View.of_array(halo.blocks))} + blockIdx.x * 3;")
    code.line(f"const Halo<{c_type(buffer.dtype)}> halo{{read(stretch)}};")
    code.line("const Count halo_top = read(stretch + 1), halo_end = read(stretch + 2);")
    if buffer.border:  # the product's first barrier comes before its results
        low, high = np.frombuffer(buffer.border.value * 8, np.uint32, 2)
        code.line(f"halo.fill<{threads}, {halo.size}>({low:#x}, {high:#x});")
