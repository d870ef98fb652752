"""Drops whole copies by giving their two buffers the same memory, so that a SCATTER writes only its rows.

This is a register allocator's coalescing: two buffers can be one unless either is written while the other is still
needed. A variable must also survive a call that fails, so the rows that it loses are first saved for `rollback`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tosa_core.graph.recursion import Recursive, trampoline
from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import const, gather, load
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel, Store
from tosa_core.ir.program import Branch, Loop, Program, Step, all_steps
from tosa_core.ir.target import Target
from tosa_core.ir.views import Border, Buffer, View

FLAGS_A_KERNEL = 64  # a CUDA kernel takes a limited number of pointers


def update_in_place(program: Program, target: Target, compilation: Compilation) -> None:
    kept = {step.condition for step in program.all_steps() if isinstance(step, Loop | Branch)}
    kept |= {buffer for buffer in program.inputs if buffer.nbytes >= target.copied_input_bytes}
    pairs = ((kernel, _whole_copy(kernel)) for kernel in program.kernels())
    copies = {kernel: pair for kernel, pair in pairs if pair and kept.isdisjoint(pair)}
    if not copies or not compilation.wants(FastPath.IN_PLACE):
        return
    groups = _Groups(_Conflicts(program, copies).of)
    state = set(program.state)
    for pair in copies.values():
        if state.isdisjoint(pair):
            groups.join(*pair)
    # A variable joins its next value only if nothing but scatters, each run at most once, comes between them.
    looped = {inner for step in program.all_steps() if isinstance(step, Loop) for inner in all_steps([step])}
    writers: defaultdict[Buffer, list[tuple[Kernel, Store]]] = defaultdict(list)
    for kernel in program.kernels():
        for store in kernel.stores:
            writers[store.view.buffer].append((kernel, store))
    for variable, following in (copies[step] for step in program.commit if step in copies):
        members = groups.of(following)
        if state.isdisjoint(members) and all(
            copies[kernel][1] in (variable, *members)
            if kernel in copies
            else _is_scatter(store) and kernel not in looped
            for member in members
            for kernel, store in writers[member]
        ):
            groups.join(variable, following)

    dropped = {kernel for kernel, (result, source) in copies.items() if source in groups.of(result)}
    compilation.count(FastPath.IN_PLACE, len(dropped))
    merged = groups.merged()
    program.replace_kernels(lambda kernel: [] if kernel in dropped else [kernel.with_buffers(merged)])
    for buffers in program.inputs, program.outputs, program.state:
        buffers[:] = [merged.get(buffer, buffer) for buffer in buffers]
    _save_old_rows(program)


def _whole_copy(kernel: Kernel) -> tuple[Buffer, Buffer] | None:
    """The target and the source, if the kernel does nothing but copy one buffer to another like it."""
    if len(kernel.stores) != 1 or kernel.checks:
        return None
    views = [node.view for node in kernel.stores[0] if node.op == "load" and node.view and node.view.is_whole]
    plain = [view.buffer for view in views if view.buffer.data is None and not view.buffer.border]
    return (plain[0], plain[1]) if len(plain) == 2 and plain[0].dtype == plain[1].dtype else None


def _is_scatter(store: Store) -> bool:
    return store.target.op == "gather" and store.target.args[0].op in ("load", "const")


class _Conflicts:
    """`of` has, for each buffer that is copied, the others that cannot share its memory."""

    def __init__(self, program: Program, copies: Mapping[Kernel, tuple[Buffer, Buffer]]) -> None:
        self._copies = copies
        self.of: dict[Buffer, set[Buffer]] = {buffer: set() for pair in copies.values() for buffer in pair}
        self._needed_by_loop: dict[Loop, set[Buffer]] = {}
        needed = trampoline(self._needed_before(program.commit, self.of.keys() & program.state))
        needed = trampoline(self._needed_before(program.steps, needed | self.of.keys() & program.outputs))
        for buffer in self.of.keys() & (*program.inputs, *program.state):
            self._add(buffer, needed)

    def _add(self, written: Buffer, needed: set[Buffer]) -> None:
        for other in needed - {written}:
            self.of[written].add(other)
            self.of[other].add(written)

    def _needed_before(self, steps: Sequence[Step], needed: set[Buffer]) -> Recursive[set[Buffer]]:
        """Walks backward from where these buffers are needed, and notes the conflicts on the way."""
        for step in reversed(steps):
            if isinstance(step, Branch):
                then = yield self._needed_before(step.then, needed)
                needed = then | (yield self._needed_before(step.otherwise, needed))
            elif isinstance(step, Loop):
                # What a trip needs of the one before does not depend on what follows the loop, so it is found once.
                if step not in self._needed_by_loop:
                    self._needed_by_loop[step] = yield self._needed_before([*step.test, *step.body], set())
                at_test = self._needed_by_loop[step] | needed
                needed = yield self._needed_before(step.test, needed | (yield self._needed_before(step.body, at_test)))
            else:
                assert isinstance(step, Kernel)
                needed = self._needed_before_kernel(step, needed)
        return needed

    def _needed_before_kernel(self, kernel: Kernel, needed: set[Buffer]) -> set[Buffer]:
        read = self.of.keys() & (node.view.buffer for node in kernel.reads() if node.view)
        stores = [store for store in kernel.stores if store.view.buffer in self.of]
        written = {store.view.buffer for store in stores}
        for buffer in written:
            self._add(buffer, needed - read if kernel in self._copies else needed | read | written)
        replaced = {store.view.buffer for store in stores if store.target.op == "load" and store.view.is_whole}
        return needed - replaced | read


class _Groups:
    """Sets of buffers that will be one."""

    def __init__(self, conflicts: Mapping[Buffer, set[Buffer]]) -> None:
        self._conflicts = conflicts
        self._groups = {buffer: {buffer} for buffer in conflicts}

    def of(self, buffer: Buffer) -> set[Buffer]:
        return self._groups[buffer]

    def join(self, first: Buffer, second: Buffer) -> None:
        """Does nothing if they conflict."""
        smaller, larger = sorted((self.of(first), self.of(second)), key=len)
        if smaller is not larger and all(larger.isdisjoint(self._conflicts[member]) for member in smaller):
            larger |= smaller
            self._groups |= dict.fromkeys(smaller, larger)

    def merged(self) -> dict[Buffer, Buffer]:
        """The new buffer of each that shares one."""
        merged: dict[Buffer, Buffer] = {}
        for buffer, group in self._groups.items():
            if len(group) > 1 and buffer not in merged:
                merged |= dict.fromkeys(group, Buffer(buffer.dtype, buffer.size, mutable=True))
        return merged


def _save_old_rows(program: Program) -> None:
    """Before each scatter into a variable, saves the rows and their indices, and then sets a flag that says so."""
    variables, flags, undone = set(program.state), list[View](), list[Step]()

    def with_saving(kernel: Kernel) -> list[Kernel]:
        saving = []
        for target in (s.target for s in kernel.stores if s.target.op == "gather" and s.view.buffer in variables):
            assert target.view is not None
            (index,), operators = target.args, kernel.operators
            rows = _like(target.view)
            saving.append(Kernel(kernel.shape, [Store(load(rows), target)], [], operators))
            if index.view:
                indices = _like(index.view.compact())
                saving.append(Kernel(indices.shape, [Store(load(indices), load(index.view.compact()))], [], operators))
                index = load(indices.broadcast(kernel.shape))
            flags.append(View.whole(Buffer(np.dtype(np.uint8), 1, border=Border(b"\0", (), ()), mutable=True), ()))
            saving.append(Kernel((), [Store(load(flags[-1]), const(1))], [], operators))
            restore = Kernel(kernel.shape, [Store(gather(target.view, index, target.param), load(rows))], [], operators)
            undone.append(Branch(operators[0], flags[-1].buffer, [restore], []))
        return [*saving, kernel]

    program.replace_kernels(with_saving)
    program.state += [flag.buffer for flag in flags]
    program.rollback += reversed(undone)
    for first in range(0, len(flags), FLAGS_A_KERNEL):
        for block in (program.commit, program.rollback):
            block.append(Kernel((), [Store(load(flag), const(0)) for flag in flags[first : first + FLAGS_A_KERNEL]]))


def _like(view: View) -> View:
    return View.whole(Buffer(view.buffer.dtype, view.size), view.shape)
