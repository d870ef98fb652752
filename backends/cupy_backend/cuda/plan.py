"""The launches of a program, and the one block of device memory that they use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tosa_core.host.aligned import aligned, noise
from tosa_core.host.shared_constants import LEAST_SHARED_BYTES
from tosa_core.ir import (
    Buffer,
    Check,
    Compilation,
    Computation,
    FastPath,
    Program,
    Region,
    plan_arena,
)
from tosa_core.plugin import Array
from tosa_cupy_backend.cards import Card
from tosa_cupy_backend.cuda.chains import render_chain
from tosa_cupy_backend.cuda.code import Launch, Source, guarded
from tosa_cupy_backend.cuda.elements import render_elements
from tosa_cupy_backend.cuda.rows import render_rows
from tosa_cupy_backend.cuda.tiled_products import Workspace, render_product
from tosa_cupy_backend.multipliers import WGMMA
from tosa_cupy_backend.schedule.chain_layouts import BLOCKS
from tosa_cupy_backend.schedule.chains import Chain, find_chains, join_chains
from tosa_cupy_backend.schedule.guards import Guards
from tosa_cupy_backend.schedule.matrix_operands import Product, as_matrices, fit_product
from tosa_cupy_backend.schedule.scheduler import group_into_rows
from tosa_cupy_backend.schedule.tiles import Tiling, tilings

NO_FAILURE = 0xFFFFFFFF
APART = len(BLOCKS)  # the rank after a chain's layouts
Choice = TypeVar("Choice")


class Plan:
    """Takes the program over. Memory is the core's arena, then constants, the workspace and the failure flag.

    The `shareable` constants come last, so that a device that has them from another variant allocates only `own_size`.
    `ranks` picks among the tilings of each product in turn; 0 is the likeliest, and the last stands for any beyond.
    `chain_ranks` picks so among the layouts of each chain, or with APART launches its members one by one.
    """

    def __init__(
        self,
        program: Program,
        card: Card,
        compilation: Compilation,
        samples: int = 1,
        ranks: Iterable[int] = (),
        chain_ranks: Iterable[int] = (),
    ) -> None:
        self.program, self.card, self.compilation = program, card, compilation
        group_into_rows(program, samples, compilation)
        found = ((kernel, as_matrices(kernel, samples, compilation)) for kernel in program.kernels())
        self.products = {kernel: fit_product(kernel, each, card, compilation) for kernel, each in found if each}
        self.chains = find_chains(program, self.products, card, compilation)
        compilation.finished("scheduled", program)
        self._ranks: dict[Computation, int] = dict(zip(self.products, ranks, strict=False))
        self._ranks.update(zip(self.chains, chain_ranks, strict=False))
        self._workspace = Workspace()
        join_chains(program, [chain for chain in self.chains if self._ranks.get(chain) != APART], compilation)
        # Holds the number of the first check that has failed.
        self.failure = Buffer(np.dtype(np.uint32), 1, data=np.array([NO_FAILURE], np.uint32), opaque=True)
        self.guards = Guards(program, self.failure, NO_FAILURE, compilation)
        self.launches = {each: self._render(each) for each in (*program.computations(), *self.guards.gates.values())}
        self.launches |= {each: guarded(self.launches[each], guard) for each, guard in self.guards.of.items()}

        self.checks: list[Check] = []
        self._first_checks: dict[Computation, int] = {}
        for kernel, launch in self.launches.items():
            self._first_checks[kernel] = len(self.checks)
            self.checks += launch.checks

        self.arena_size, self.offsets = plan_arena(program)
        self.size = self.arena_size
        uses = [(at.buffer, writes) for launch in self.launches.values() for at, writes in launch.pointers.items()]
        rest = dict.fromkeys(buffer for buffer, _ in uses if buffer not in self.offsets)
        written = {buffer for buffer, writes in uses if writes}
        large = [buffer for buffer in rest if buffer not in written and buffer.nbytes >= LEAST_SHARED_BYTES]
        self.shareable = large if compilation.options.shared_constants else []
        self._append(buffer for buffer in rest | {self.failure: None} if buffer not in self.shareable)
        self.own_size = self.size
        self._append(self.shareable)

    def sources(self) -> list[Source]:
        return list(dict.fromkeys(launch.source for launch in self.launches.values()))

    def initial_contents(self) -> Iterator[tuple[int, Array]]:
        """Constants and borders, each with its offset."""
        bordered = set()
        if self.compilation.options.noisy_scratch:
            yield 0, noise(self.arena_size)
        for buffer, offset in self.offsets.items():
            if buffer.data is not None:
                yield offset, buffer.data
            elif buffer.border and offset not in bordered:
                bordered.add(offset)
                yield offset, np.tile(np.frombuffer(buffer.border.value, buffer.dtype), buffer.size)

    def own_contents(self) -> Iterator[tuple[int, Array]]:
        """The initial contents without the shareable constants."""
        return ((offset, array) for offset, array in self.initial_contents() if offset < self.own_size)

    def address(self, buffer: Buffer, base: int, shared: Mapping[Buffer, int] | None = None) -> int:
        """Where a buffer is, if the plan's memory starts at `base` and the `shared` constants lie elsewhere."""
        return shared[buffer] if shared and buffer in shared else base + self.offsets[buffer]

    def arguments(self, kernel: Computation, base: int, shared: Mapping[Buffer, int] | None = None) -> list[int]:
        """The values of a kernel's parameters, with its buffers where `address` puts them."""
        launch = self.launches[kernel]
        values = [self.address(buffer, base, shared) + skip * buffer.dtype.itemsize for buffer, skip in launch.pointers]
        return [*values, base + self.offsets[self.failure], self._first_checks[kernel]] if launch.checks else values

    def _append(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.offsets[buffer] = aligned(self.size)
            self.size = self.offsets[buffer] + aligned(buffer.nbytes)

    def _render(self, kernel: Computation) -> Launch:
        if isinstance(kernel, Chain):
            layout = self._ranked(kernel, kernel.layouts)
            for sweep in layout.sweeps.values():
                self._count_paths(sweep.product, sweep.tiling)
            return render_chain(kernel, layout, self.card, self.compilation)
        if isinstance(kernel, Region):
            return render_rows(kernel)
        if (product := self.products.get(kernel)) is None:
            return render_elements(kernel, self.card, self.compilation)
        tiling = self._ranked(kernel, tilings(kernel, product, self.card, self.compilation))
        self._count_paths(product, tiling)
        return render_product(kernel, product, tiling, self.card, self._workspace)

    def _ranked(self, computation: Computation, choices: Sequence[Choice]) -> Choice:
        return choices[min(self._ranks.get(computation, 0), len(choices) - 1)]

    def _count_paths(self, product: Product, tiling: Tiling) -> None:
        self.compilation.count(FastPath.MATRIX_TEMPLATE)
        self.compilation.count(FastPath.WGMMA, product.multiplier is WGMMA)
        self.compilation.count(FastPath.TRANSPOSED_TILES, product.right.is_transposed)
        self.compilation.count(FastPath.LARGE_TILES, tiling.is_large)
        self.compilation.count(FastPath.SPLIT_K, tiling.splits > 1)
