"""What a backend implements. Plugins import these names from `tosa_core.plugin`."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tosa_core.contract.kernel_times import KernelTime
from tosa_core.contract.options import Options
from tosa_core.graph import Graph, Operator
from tosa_core.graph.dtypes import Array

NamedType = tuple[str, np.dtype[Any]]
Column = Array | Sequence[Array]  # one input of several samples
NamedCall = Callable[[Any], dict[str, Array] | Literal[False]]


class StagedBatch(abc.ABC):
    """Room on the host for samples that a device runs together, while the caller fills another batch."""

    size: int

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[Array]:
        """A stack of `size` arrays for each input, which the caller fills from the start and a run leaves as it is."""

    @abc.abstractmethod
    def put_stacks(self, stacks: Sequence[Array]) -> None:
        """Copies stacks to the start of `inputs`."""

    @abc.abstractmethod
    def start(self, count: int) -> bool:
        """Begins to run the first `count` samples, or returns False to have them run one by one."""

    @abc.abstractmethod
    def finish(self) -> Sequence[Array]:
        """Waits, and gives a new stack of `count` arrays for each output. It raises as `run_many` does."""


class Executable(abc.ABC):
    """A partition that is ready to run. It is called by one thread at a time."""

    stages_batches = False  # whether a trusted backend's `staged_batches` takes the host's samples for `run_many`

    @abc.abstractmethod
    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The partition's outputs, in order, as arrays that the caller owns.

        Inputs have the declared shapes and types, in any memory order, and must be left unchanged.
        """

    def shortcut(self, inputs: Sequence[NamedType], outputs: Sequence[NamedType]) -> NamedCall | None:
        """For a trusted backend whose kernels can take less time than Python's calls: a model's whole call at once.

        It takes a dict of arrays, returns one, and commits. At anything unusual, such as an array to convert or a
        failed check, it changes nothing and returns False. It is used only after `run` has been, in the same process.
        """
        return None

    def batch_size(self) -> int:
        """How many samples `run_many` would like at once."""
        return 1

    def run_many(self, samples: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        """The same bits as `run` gives for each. If it raises for a sample's fault, they are run again one by one."""
        return [self.run(inputs) for inputs in samples]

    def staged_batches(self) -> contextlib.AbstractContextManager[Sequence[StagedBatch]]:
        """Lends one stream of samples the batches that it is to fill in turn. Any thread may call it at any time."""
        raise NotImplementedError

    def stack_size(self) -> int:
        """How many samples `run_stacked` would like at once, or 0 if it is not to be called."""
        return 0

    def run_stacked(self, columns: Sequence[Column], count: int) -> Sequence[Array] | None:
        """For a trusted backend: `run` on each of so many samples, with a new stack of results for each output.

        None has the samples run one by one instead, as it must if one of them fails.
        """
        return None

    def profile(self, inputs: Sequence[Any]) -> list[KernelTime]:
        """Runs once and times each kernel. Empty if the backend cannot."""
        return []

    def fast_paths(self) -> Mapping[str, int]:
        """How many times it takes each optional fast path, by name."""
        return {}


class StatefulExecutable(Executable):
    """Keeps the values of its graph's `state` between calls. Each is written before the first run.

    Every `run` or `profile`, even one that raises, is followed by `commit` or `rollback`. If either is interrupted, it
    is called again.
    """

    @abc.abstractmethod
    def commit(self) -> None:
        """Gives each variable the value that it had at the end of the run."""

    @abc.abstractmethod
    def rollback(self) -> None:
        """Gives each variable the value that it had at the start of the run."""

    @abc.abstractmethod
    def read_state(self, index: int) -> Array:
        """A copy that the caller owns."""

    @abc.abstractmethod
    def write_state(self, index: int, array: Array) -> None: ...


class Backend(abc.ABC):
    """Runs partitions of graphs."""

    name: str
    description: str = ""
    keeps_state = False  # whether `prepare` takes a graph with `state`, and then returns a StatefulExecutable
    # The core hands a trusted backend any list of outputs, and neither guards its inputs nor checks its results.
    is_trusted = False
    is_emulated = False  # whether its times say nothing of the device that it stands for

    def unavailable_reason(self) -> str | None:
        """What this machine lacks and how to get it, or None if the backend can run."""
        return None

    def refusal(self, operator: Operator) -> str | None:
        """Why the backend cannot run this operator, or None if it can."""
        return None

    def owns(self, array: object) -> bool:
        """Whether this is an array on the backend's device, to be passed to it with no copy."""
        return False

    def adopt(self, array: Any) -> Any:
        """An array that the backend owns, as one with a NumPy `dtype` on the same memory."""
        return array

    def to_host(self, array: Any) -> Array:
        """Copies an array that the backend owns into a NumPy array."""
        return np.from_dlpack(array, device="cpu")

    @abc.abstractmethod
    def prepare(self, graph: Graph, options: Options) -> Executable:
        """Readies one partition: legal, in dependency order, with every shape known.

        It has no reads or writes of variables, shape arithmetic, CUSTOM operators or block-scaled tensors.
        """

    def sources(self, graph: Graph, options: Options, arch: str | None) -> dict[str, bytes]:
        """The code generated for a partition, by file name. It must not need the device."""
        return {}
