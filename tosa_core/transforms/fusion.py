"""Joins kernels, so that values pass between operators in registers.

A producer is *inlined* where its value is computed in place of each load of it. A consumer is *sunk* where it becomes
the epilogue of the kernel that makes its operand.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tosa_core.graph import Operator
from tosa_core.ir.compilation import Compilation
from tosa_core.ir.expr import Expr
from tosa_core.ir.fast_paths import FastPath
from tosa_core.ir.kernel import Kernel, Store
from tosa_core.ir.primitives import PRIMITIVES
from tosa_core.ir.program import Program
from tosa_core.ir.views import Buffer, View
from tosa_core.transforms.parts import fuse_into_parts

# Bounds the registers that a kernel needs, and keeps compile time linear in the length of a chain.
MAX_NODES = 400
# A value that costs no more than this is computed again by each reader, which is cheaper than memory.
CHEAP = 3
ONE_RESCALE = 10


def fuse(program: Program, compilation: Compilation) -> None:
    if not compilation.wants(FastPath.FUSION):
        return
    fuse_into_parts(program, compilation)
    fusion = _Fusion(program)
    # A reduction first takes the operators that narrow its result, so that it never has to store a wide one.
    for group in fusion.live():
        fusion.sink(group, only_narrowing=True)
    for group in fusion.live():
        fusion.inline_producers(group)
    for group in fusion.live():
        fusion.sink(group, only_narrowing=False)
    compilation.count(FastPath.FUSION, sum(not group.alive for group in fusion.groups.values()))
    program.replace_kernels(lambda kernel: [fusion.groups[kernel].kernel] if fusion.groups[kernel].alive else [])


@dataclass(eq=False)
class _Group:
    kernel: Kernel
    stretch: int  # kernels with the same one run one after another, with no control flow between
    position: int
    nodes: int
    reads: set[Buffer]
    alive: bool = True

    @property
    def fixed(self) -> bool:
        return any(store.view.buffer.mutable or store.target.op == "gather" for store in self.kernel.stores)


class _Fusion:
    def __init__(self, program: Program) -> None:
        self.exposed = program.exposed()
        self.groups: dict[Kernel, _Group] = {}
        self.readers: defaultdict[Buffer, set[_Group]] = defaultdict(set)
        self.writers: defaultdict[Buffer, set[_Group]] = defaultdict(set)
        # An operator's earlier kernels only prepare its operands, so a kernel that takes one in is not named for it.
        self.finishers = {operator: kernel for kernel in program.kernels() for operator in kernel.operators}
        stretch = 0
        for block in program.blocks():
            stretch += 1
            for position, step in enumerate(block):
                if isinstance(step, Kernel):
                    self.groups[step] = group = _Group(step, stretch, position, len(step.nodes()), set())
                    self._note(group, {node.view.buffer for node in step.reads() if node.view})
                else:
                    stretch += 1

    def live(self) -> list[_Group]:
        return [group for group in self.groups.values() if group.alive and not group.fixed]

    def sink(self, consumer: _Group, only_narrowing: bool) -> None:
        kernel = consumer.kernel
        producer = None if kernel.reduced else self._last_dependency(consumer)
        if producer is None or producer.fixed or producer.nodes + consumer.nodes > MAX_NODES:
            return
        shared = {
            buffer: self._result(producer, buffer) for buffer in consumer.reads if producer in self.writers[buffer]
        }
        loads = [node for node in kernel.reads() if node.view and node.view.buffer in shared]
        views = [node.view for node in loads if node.view]
        if not views or None in shared.values() or any(node.op != "load" for node in loads):
            return
        order = views[0].memory_order()
        if not all(view.permute(order).is_whole for view in views):
            return
        if only_narrowing and not (producer.kernel.reduced and self._narrows(consumer, views[0].buffer)):
            return
        moved = kernel.reindexed(lambda view: view.permute(order).reshape(producer.kernel.shape))
        if moved is None:
            return
        values = {View.whole(buffer, producer.kernel.shape): store.value for buffer, store in shared.items() if store}
        moved = moved.with_values(values)
        self._retire(consumer)
        unread = {buffer for buffer in shared if not self.readers[buffer] and buffer not in self.exposed}
        host = producer.kernel
        stores = [store for store in host.stores if store.view.buffer not in unread] + moved.stores
        own = moved.operators[-1]
        named = moved.operators if self.groups[self.finishers[own]] is consumer else moved.operators[:-1]
        operators = tuple(dict.fromkeys(host.operators + named))
        producer.kernel = Kernel(host.shape, stores, host.checks + moved.checks, operators, host.reduced)
        producer.nodes += consumer.nodes
        self._note(producer, consumer.reads - shared.keys())

    def inline_producers(self, consumer: _Group) -> None:
        loads: defaultdict[Buffer, list[Expr]] = defaultdict(list)
        for node in consumer.kernel.reads():
            assert node.view is not None
            loads[node.view.buffer].append(node)
        factors = {arg for node in consumer.kernel.reductions() if node.op == "dot" for arg in node.args}
        chosen = []
        for buffer, nodes in loads.items():
            producer = next(iter(self.writers[buffer]), None)
            if producer is None or any(node.op != "load" or node in factors for node in nodes):
                continue
            copies = self._inlined(producer, consumer, {node.view: None for node in nodes if node.view})
            if copies:
                chosen.append((buffer, producer, copies))
                consumer.nodes += producer.nodes * len(copies)
        if not chosen:
            return
        copies = {view: copy for _, _, each in chosen for view, copy in each.items()}
        kernel = consumer.kernel.with_values({view: copy.stores[0].value for view, copy in copies.items()})
        checks = [
            check._replace(inside=len(view.shape) > len(kernel.shape))
            for view, copy in copies.items()
            for check in copy.checks
        ]
        consumer.kernel = replace(kernel, checks=checks + kernel.checks, operators=_operators(*copies.values(), kernel))
        for buffer, _, _ in chosen:
            consumer.reads.discard(buffer)
            self.readers[buffer].discard(consumer)
        for _, producer, _ in chosen:
            self._note(consumer, producer.reads)
        for buffer, producer, _ in chosen:
            if not self.readers[buffer] and buffer not in self.exposed:
                self._retire(producer)

    def _inlined(self, producer: _Group, consumer: _Group, views: Mapping[View, None]) -> dict[View, Kernel]:
        """The producer as each of the consumer's views sees it, or nothing if it should stay apart."""
        kernel, buffer = producer.kernel, next(iter(views)).buffer
        if kernel.reduced or len(kernel.stores) != 1 or not self._result(producer, buffer):
            return {}
        if producer.stretch != consumer.stretch or producer.nodes * len(views) + consumer.nodes > MAX_NODES:
            return {}
        is_spread = not consumer.kernel.reduced and all(_widens(kernel, _spread_cost(view)) for view in views)
        if not (self._sole_reader(consumer, buffer) or is_spread or _widens(kernel, CHEAP)):
            return {}
        repeats = sum(view.size for view in views) > buffer.size or any(view.compact() != view for view in views)
        if repeats and not is_spread:
            return {}
        if kernel.checks and not all(view.permute(view.memory_order()).is_whole for view in views):
            return {}  # it would check only some
        copies = {view: _seen_through(kernel, view) for view in views}
        return {} if None in copies.values() else {view: copy for view, copy in copies.items() if copy}

    def _last_dependency(self, consumer: _Group) -> _Group | None:
        """The latest kernel of its stretch that it must follow: one that makes an operand, or fills what it writes."""
        needed = [group for buffer in consumer.reads for group in self.writers[buffer]]
        for buffer in (store.view.buffer for store in consumer.kernel.stores):
            needed += [group for group in self.writers[buffer] if _whole_store(group.kernel, buffer)]
        before = (group for group in needed if group.stretch == consumer.stretch and group.position < consumer.position)
        return max(before, key=lambda group: group.position, default=None)

    def _result(self, producer: _Group, buffer: Buffer) -> Store | None:
        """The store by which this kernel alone writes all of the buffer, in order."""
        return _whole_store(producer.kernel, buffer) if len(self.writers[buffer]) == 1 and not buffer.mutable else None

    def _sole_reader(self, consumer: _Group, buffer: Buffer) -> bool:
        return self.readers[buffer] == {consumer} and buffer not in self.exposed

    def _narrows(self, consumer: _Group, buffer: Buffer) -> bool:
        widths = (store.view.buffer.dtype.itemsize for store in consumer.kernel.stores)
        return self._sole_reader(consumer, buffer) and all(width <= buffer.dtype.itemsize for width in widths)

    def _note(self, group: _Group, reads: set[Buffer]) -> None:
        group.reads |= reads
        for buffer in reads:
            self.readers[buffer].add(group)
        for store in group.kernel.stores:
            self.writers[store.view.buffer].add(group)

    def _retire(self, group: _Group) -> None:
        group.alive = False
        for buffer in group.reads:
            self.readers[buffer].discard(group)
        for store in group.kernel.stores:
            self.writers[store.view.buffer].discard(group)


def _whole_store(kernel: Kernel, buffer: Buffer) -> Store | None:
    stores = (store for store in kernel.stores if store.view.buffer is buffer and store.target.op == "load")
    return next((store for store in stores if store.view.is_whole), None)


def _seen_through(kernel: Kernel, outer: View) -> Kernel | None:
    if outer == kernel.stores[0].view:
        return kernel
    return kernel.reindexed(lambda view: view.through(outer))


def _widens(kernel: Kernel, most_cost: int) -> bool:
    """Whether it only widens one operand."""
    reads = kernel.reads()
    if kernel.checks or len(reads) != 1 or reads[0].op != "load" or reads[0].view is None:
        return False
    cost = sum(PRIMITIVES[node.op].cost for node in kernel.nodes() if node.op in PRIMITIVES)
    return cost <= most_cost and reads[0].view.buffer.dtype.itemsize < kernel.stores[0].view.buffer.dtype.itemsize


def _spread_cost(view: View) -> int:
    """What a broadcast value may cost, to be widened where it is used. There it can join a line fit or a table."""
    if view.compact() == view:
        return -1
    return ONE_RESCALE if view.strides[-1] else MAX_NODES


def _operators(*kernels: Kernel) -> tuple[Operator, ...]:
    return tuple(dict.fromkeys(operator for kernel in kernels for operator in kernel.operators))
