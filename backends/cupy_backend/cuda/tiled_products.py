"""Writes a matrix product as a call of the product template, with the rest of its kernel as the epilogue."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from tosa_core.ir import Buffer, Kernel, ZeroPoints
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.code import Code, Launch, c_type, digits, dot_product
from tosa_cupy_backend.cuda.lanes import Lanes
from tosa_cupy_backend.cuda.primitives import value_type
from tosa_cupy_backend.schedule.chain_layouts import ChainLayout, Sweep
from tosa_cupy_backend.schedule.matrix_operands import Operand, Product
from tosa_cupy_backend.schedule.tiles import Tiling

HEADERS = ("tensor_cores", "multipliers", "loaders", "product")
MAX_LANES = 8
SUM_TYPES = {"int8": "i32", "int16": "i64"}
FACTORS = {"int8": "S8_S8", "fp16": "FP16", "bf16": "BF16"}


@dataclass
class Workspace:
    """Scratch memory for the partial sums of split-K. All launches share it, so it grows to fit the largest."""

    partials: Buffer = field(default_factory=lambda: Buffer(np.dtype(np.int32), 0))
    arrivals: Buffer = field(default_factory=lambda: Buffer(np.dtype(np.uint32), 0))

    def reserve(self, tiles: int, tiling: Tiling) -> None:
        self.partials.size = max(self.partials.size, tiles * tiling.splits * tiling.rows * tiling.columns)
        self.arrivals.size = max(self.arrivals.size, tiles)
        self.arrivals.data = np.zeros(self.arrivals.size, self.arrivals.dtype)


def render_product(kernel: Kernel, product: Product, tiling: Tiling, card: Card, workspace: Workspace) -> Launch:
    code = Code(kernel)
    problem = _define_problem(code, Sweep(product, tiling), card)
    operands = [code.pointer(product.left.view), code.pointer(product.right.view)]
    if tiling.splits > 1:
        workspace.reserve(tiling.tiles(product), tiling)
        operands += (code.pointer(buffer, writes=True) for buffer in (workspace.partials, workspace.arrivals))
    else:
        operands += f"({_sum_type(product)}*)nullptr", "nullptr"
    _write_call(code, f"product<{problem}>", operands, kernel, product)
    blocks, name = (
        tiling.tiles(product) * tiling.splits,
        f"product_{product.elements}_{product.multiplier.name.lower()}",
    )
    return code.launch(name, blocks, tiling.threads, tiling.shared_bytes(product), HEADERS, f", tile {tiling}")


def write_chained_product(code: Code, kernel: Kernel, layout: ChainLayout, card: Card) -> None:
    sweep = layout.sweeps[kernel]
    product, is_ragged = sweep.product, layout.is_ragged
    held, rows = layout.held.get(product.left.view.buffer), ["top", "top + count"]
    problem = _define_problem(code, sweep, card, held.start if held else -1)
    if held and (held.width % held.step or is_ragged):
        code.line(f"{code.held[product.left.view.buffer]}::pad<{layout.threads}>(count);")
    if any(store.view.buffer is code.halo for store in kernel.stores):
        rows, is_ragged = ["halo_top", "halo_end"], True
    operands = ["nullptr" if held else code.pointer(product.left.view), code.pointer(product.right.view), "batch"]
    template = f"chained_product<{problem}, {str(is_ragged).lower()}>"
    _write_call(code, template, [*operands, *rows], kernel, product)


def _define_problem(code: Code, sweep: Sweep, card: Card, held: int = -1) -> str:
    product, tiling, start, down, _ = sweep
    name, zeros = code.name("Problem"), _zero_points(product)
    loader = (
        f"TransposingLoader<{name}>" if product.right.is_transposed else f"Loader<{name}, Right, Tiles::COLUMNS, true>"
    )
    code.preamble += [
        "",
        f"struct {name} : Indexing<Index, Count> {{",
        f"  using Tiles = Tiling<{', '.join(map(str, tiling[:-1]))}>;",
        f"  using Multiplier = {_multiplier(product)};",
        f"  static constexpr bool ASYNCHRONOUS = {str(card.has_mma).lower()};",
        f"  static constexpr Count STEPS = {tiling.steps(product)}, SPLITS = {tiling.splits};",
        f"  static constexpr int LANES = {_lanes(product)}, SWEEP = {sweep.tiles}, DOWN = {down};",
        f"  static constexpr int START = {start}, HELD = {held};",
        *_operand("Left", product.left, zeros.left),
        *_operand("Right", product.right, zeros.right),
        f"  using RightLoader = {loader};",
        "};",
    ]
    return name


def _write_call(code: Code, template: str, operands: list[str], kernel: Kernel, product: Product) -> None:
    """The last argument is the epilogue."""
    epilogue = f"[&](Count batch, Count row, Index column, const {_sum_type(product)}* sums)"
    with code.block(f"{template}({', '.join(operands)}, {epilogue}", ");"):
        if code.held:
            code.line("[[maybe_unused]] const u32 slot = row - top, own_slot = slot;")
        matrices, zeros = product.matrices, _zero_points(product)
        found = code.coordinates("batch", product.batches) + code.coordinates("row", product.rows)
        at = [name for _, name in sorted(zip(matrices.batch_axes + matrices.row_axes, found, strict=True))]
        rest = math.prod(kernel.reduced) * zeros.left * zeros.right  # the one term that the template leaves out
        total = f"({value_type(matrices.dot)})" + (f"add<i32>(sums[lane], {rest})" if rest else "sums[lane]")
        Lanes(code, [*at, "column"], len(at), _lanes(product), {matrices.dot: total}).finish(
            kernel.stores, kernel.checks
        )


def _lanes(product: Product) -> int:
    return math.gcd(product.columns, MAX_LANES)


def _sum_type(product: Product) -> str:
    return SUM_TYPES.get(product.elements, "float")


def _zero_points(product: Product) -> ZeroPoints:
    found = product.matrices.dot.param
    return found if isinstance(found, ZeroPoints) else ZeroPoints()


def _multiplier(product: Product) -> str:
    spellings = {
        "sum type": _sum_type(product),
        "element type": c_type(product.left.view.buffer.dtype),
        "factors": f"Factors::{FACTORS.get(product.elements)}",
        "wide weights": str(product.matrices.dot.args[1].bits > 8).lower(),
    }
    return f"{product.multiplier.name}<Tiles, {', '.join(spellings[each] for each in product.multiplier.arguments)}>"


def _operand(name: str, operand: Operand, zero_point: int) -> list[str]:
    view = operand.view
    first_run = len(view.shape) - operand.run_axes
    first_row = first_run - operand.row_axes
    rows, runs = view.shape[first_row:first_run], view.shape[first_run:]
    strides = [stride * view.buffer.dtype.itemsize for stride in view.strides]
    row = digits("batch", view.shape[:first_row]) + digits("row", rows)
    row_offset, run_offset = (
        dot_product([each if each == "0" else f"(Index)({each})" for each in at], steps)
        for at, steps in ((row, strides), (digits("run", runs), strides[first_run:]))
    )
    return [
        f"  struct {name} {{",
        f"    static constexpr Count ROWS = {math.prod(rows)}, RUNS = {math.prod(runs)};",
        f"    static constexpr Count RUN = {operand.run}, PITCH = {operand.pitch}, PIECE = {operand.piece};",
        f"    static constexpr bool ALIGNED = {str(operand.aligned).lower()};",
        f"    static constexpr i32 ZERO_POINT = {zero_point};",
        f"    static DEVICE Index row(Count batch, Count row) {{ return {row_offset}; }}",
        f"    static DEVICE Index run(Count run) {{ return {run_offset}; }}",
        "  };",
    ]
