"""Writes a region as a kernel in which a group of threads has each row: a part of a warp, a warp or a block."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tosa_core.ir import Kernel, Region, View
from tosa_core.transforms.rows import readable_as
from tosa_cupy_backend.cuda.code import Code, Launch, c_type
from tosa_cupy_backend.cuda.lanes import Lanes
from tosa_cupy_backend.cuda.totals import Totals
from tosa_cupy_backend.schedule.chain_layouts import ChainLayout
from tosa_cupy_backend.schedule.reductions import MAX_HELD_WIDTH, WARP_WIDTH

MIN_THREADS = 128
MAX_LANES = 8
LONG_WIDTH = 8 * MAX_HELD_WIDTH  # the shortest for the largest block


def render_rows(region: Region) -> Launch:
    return _Rows(region, Code(*region.stages)).launch()


def write_chained_rows(code: Code, region: Region, layout: ChainLayout) -> None:
    _Rows(region, code).write_chained(layout)


class _Rows:
    """A row is cut into chunks of `group * lanes` elements. Only its width decides them, and so a sum's order."""

    def __init__(self, region: Region, code: Code) -> None:
        self._region, self._code = region, code
        self._reduced = region.stages[0].reduced
        self._rows, self._width = math.prod(region.tiles), math.prod(self._reduced)
        self._lanes = math.gcd(self._reduced[-1], MAX_LANES)
        most = 32 if self._width <= WARP_WIDTH else 256 if self._width < LONG_WIDTH else 1024
        self._group = min(1 << (self._width // self._lanes - 1).bit_length(), most)
        self._chunks = -(-self._width // (self._group * self._lanes))
        self._in_registers: dict[View, str] = {}

    def launch(self) -> Launch:
        code, group = self._code, self._group
        threads = max(group, min(MIN_THREADS, -(-self._rows * group // 32) * 32)) if group <= 32 else group
        # Threads past the end repeat the last row, since they must take part in the shuffles.
        thread = f"((Count)blockIdx.x * {threads} + threadIdx.x)"
        code.line(f"[[maybe_unused]] const Count row = least<Count>({thread} / {group}, {self._rows - 1});")
        self._render_stages()
        blocks = -(-self._rows * group // threads)
        return code.launch("rows", blocks, threads, group // 32 * 8 if group > 32 else 0, ["rows"])

    def write_chained(self, layout: ChainLayout) -> None:
        """The groups take the block's rows in turn. As in a launch, those past the end repeat the last."""
        code = self._code
        self._group = max(self._group, layout.threads // layout.rows)
        groups = layout.threads // self._group
        with code.block(""), code.loop("turn", layout.rows // groups, 1) as turn:
            code.line(f"const u32 own_slot = {turn} * {groups} + threadIdx.x / {self._group};")
            code.line("const u32 slot = least<u32>(own_slot, count - 1);")
            code.line("[[maybe_unused]] const Count row = first + slot;")
            self._render_stages()

    def _render_stages(self) -> None:
        self._code.line(f"const Count member = threadIdx.x % {self._group};")
        for at, stage in enumerate(self._region.stages):
            self._render(stage, self._region.stages[at + 1 :])

    def _render(self, stage: Kernel, later: list[Kernel]) -> None:
        code = self._code
        per_element = math.prod(stage.shape) > self._rows
        wanted = {node.view.buffer for each in later for node in each.reads() if node.view}
        kept = {store.view: store.value for store in stage.stores if store.view.buffer in wanted}
        for view in kept:
            name, size = code.name("kept"), self._chunks * self._lanes
            code.line(f"{c_type(view.buffer.dtype)} {name}{f'[{size}]' * per_element};")
            element = f"{name}[{f'chunk * {self._lanes} + ' * (self._chunks > 1)}lane]" if per_element else name
            self._in_registers |= dict.fromkeys(readable_as(view, self._width), element)
        stores = [store for store in stage.stores if store.view.buffer not in self._region.local]
        checks = [check for check in stage.checks if not check.inside]
        at = code.coordinates("row", stage.shape[:1] if per_element else stage.shape)
        if per_element:
            with self._each_chunk() as within:
                Lanes(code, at + within, 1, self._lanes, in_registers=self._in_registers).finish(stores, checks, kept)
            return
        totals = Totals(code, stage, None)
        if stage.reduced:
            with self._each_chunk() as within:
                totals.add(Lanes(code, at + within, len(at + within) - 1, self._lanes, in_registers=self._in_registers))
            totals.share(self._group)
        if kept:
            Lanes(code, at, 0, 1, totals.names, self._in_registers).finish([], [], kept)
        if stores or checks:
            with code.block("if (member == 0)"):
                Lanes(code, at, 0, 1, totals.names, self._in_registers).finish(stores, checks)

    @contextlib.contextmanager
    def _each_chunk(self) -> Iterator[list[str]]:
        """Gives the coordinates within the row of this thread's first element."""
        code = self._code
        with code.loop("chunk", self._chunks, None if len(self._region.stages) > 1 else 4) as chunk:
            place = code.define("Count", f"({chunk} * {self._group} + member) * {self._lanes}", "place")
            with code.block(f"if ({place} < {self._width})" if self._width % (self._group * self._lanes) else ""):
                yield code.coordinates(place, self._reduced)
