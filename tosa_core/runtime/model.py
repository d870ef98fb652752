"""A checked graph with its backends, its compiled variants and its variables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tosa_core import validation
from tosa_core.arrays.conversion import check_shape
from tosa_core.contract.backend import NamedCall
from tosa_core.contract.hooks import OperatorFunction
from tosa_core.contract.kernel_times import KernelTime
from tosa_core.contract.options import Options
from tosa_core.errors import (
    FormatError,
    InputError,
    LevelError,
    LimitError,
    TosaError,
    UnpredictableError,
    require_type,
)
from tosa_core.graph import DYNAMIC, Graph
from tosa_core.host.memory import exhausted, reports_exhaustion
from tosa_core.host.shared_constants import SharedConstants
from tosa_core.passes.variables import variables_to_arguments
from tosa_core.runtime import registry
from tosa_core.runtime.custom import CustomOperators
from tosa_core.runtime.partition import to_host
from tosa_core.runtime.placement import Placement
from tosa_core.runtime.real_numbers import RealNumbers, as_real
from tosa_core.runtime.selection import BackendChoice, select_backends
from tosa_core.runtime.signature import Signature, as_callers_see
from tosa_core.runtime.state import Guard, Variables
from tosa_core.runtime.streams import map_converted
from tosa_core.runtime.tracing import Traced, traced_tensors
from tosa_core.runtime.variant import Variant, with_every_tensor_as_output

if TYPE_CHECKING:
    from tosa_core.arrays.images import ImageFormat
    from tosa_core.runtime.staging import StagedMap


class Model:
    """A checked graph, as `tosa_core.compile` returns it. Calls from several threads take turns.

    One made directly compiles nothing until it runs, so it can name a backend that only a cluster's workers can run.
    """

    max_variants = 16  # compiled sets of input shapes to keep; the least recently used goes first

    @reports_exhaustion("checking the graph")
    def __init__(
        self,
        graph: Graph,
        backend: BackendChoice = "auto",
        options: Options | None = None,
        *,
        level: str = "none",
        custom: Mapping[str, OperatorFunction] | None = None,
        trace: Traced = False,
        as_float: bool = False,
        images: ImageFormat | None = None,
        once: bool = False,
    ) -> None:
        require_type(graph, Graph, "unlike tosa_core.compile, Model takes only a Graph")
        require_type(options, Options | None, "options must be an Options")
        require_type(as_float, int | np.bool_, "as_float must be True or False")
        if images is not None:
            from tosa_core.arrays.images import ImageFormat

            require_type(images, ImageFormat, "images must be a tosa_core.ImageFormat")
        self.graph, self.level, self.custom, self.traces = graph, level, custom, trace
        self.as_float, self.images = as_float, images
        self.options = options or Options()
        self._shape_inputs = validation.shape_inputs(graph)
        if self._shape_inputs or any(tensor.unranked or DYNAMIC in tensor.shape for tensor in graph.inputs):
            validation.validate(graph, level=level)
            static = None
        else:
            static = validation.specialize(graph, level=level)
        self.backends = select_backends(backend, static or graph, once)
        self.inputs, self.outputs = as_callers_see(graph.inputs), as_callers_see((static or graph).outputs)
        self._signature = Signature(self.inputs, self.backends, images)
        if as_float:
            self.inputs, self.outputs = self._real_numbers.inputs, as_real(self.outputs)
        self._traced = {tensor.name for tensor in traced_tensors(graph, trace)} if trace else None
        self._guard = Guard()
        self.variables = Variables(graph.variables, self.backends, self._guard)
        self._shared_constants = None if static else SharedConstants()
        self._static = self._new_variant(static) if static else None
        self._variants: dict[Hashable, Variant] = {}

    @property
    def backend(self) -> str:
        """The name of the backend; of the first, if there are fallbacks."""
        return self.backends[0].name

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each operator that computes, by name, for the latest input shapes."""
        if variant := self._static or next(reversed(self._variants.values()), None):
            return variant.partitioned.placement.names(variant.partitioned.graph)
        declared = variables_to_arguments(self.graph).graph
        return Placement(self.backends, CustomOperators(self.custom)).names(declared)

    @property
    def fast_paths(self) -> dict[str, int]:
        """How many times the compiled graph takes each fast path, for the latest input shapes."""
        variant = self._static or next(reversed(self._variants.values()), None)
        return dict(variant.partitioned.fast_paths()) if variant and variant.is_prepared else {}

    @property
    def batch_size(self) -> int:
        """How many samples `map` needs at once to fill the backend's batches. It is 1 until the model is prepared."""
        variant = None if self.graph.variables else self._static
        return variant.partitioned.batch_size() if variant and variant.is_prepared else 1

    def prepare(self) -> None:
        """Does now what the first call would, as far as the input shapes are known."""
        for backend in self.backends:
            registry.require_available(backend)
        if self._static:
            with self._guard.lock:
                self._static.prepare()

    def run(self, inputs: Any = None, *, as_float: bool | None = None) -> dict[str, Any]:
        """The outputs by name, for a mapping by name, a sequence in the graph's order, or one array.

        `as_float` overrides the model's own setting for this call.
        """
        guard = self._guard
        try:  # the decorator would be a tenth of a small model's time
            if self.as_float if as_float is None else as_float:
                return self._real_numbers.dequantized(self.run(self._real_numbers.quantized(inputs), as_float=False))
            if guard.shortcut:
                named = inputs if type(inputs) is dict else self._signature.named(inputs)
                with guard.lock:
                    shortcut: NamedCall | None = guard.shortcut  # another thread may have changed it
                    if shortcut and (outputs := shortcut(named)) is not False:
                        return outputs
            return self._run_in_python(inputs)
        except MemoryError as error:
            raise exhausted("running the graph", error) from error

    def map(
        self, samples: Iterable[Any], *, client: Any = None, return_errors: bool = False, as_float: bool | None = None
    ) -> Iterator[Any]:
        """The outputs for each sample, in order. A list, tuple or array of them goes many at a time, on every thread.

        Any other iterable's samples are taken only as they are needed: on a GPU, a batch ahead.

        `client` is a Dask distributed Client whose workers run the samples. With `return_errors`, a sample that is at
        fault gives its error in place of its outputs, and the rest go on.
        """
        as_float = self.as_float if as_float is None else as_float
        run = functools.partial(self.outcome if return_errors else self.run, as_float=False)
        is_listed = type(samples) in (list, tuple) or (type(samples) is np.ndarray and samples.ndim > 0)
        if is_listed and client is None and not as_float:
            return (each for part in self._map_listed(cast("Sequence[Any]", samples), run) for each in part)
        try:
            samples = iter(samples)
        except TypeError as error:
            raise InputError(f"samples must be iterable: {error}") from error
        run_all: Callable[[Iterator[Any]], Iterator[Any]]
        if client is None:
            run_all = functools.partial(self._map_here, run=run)
        elif self.graph.variables:
            raise InputError("a graph with variables takes its samples in order, so it cannot be distributed")
        else:
            from tosa_core.cluster.mapping import map_on_cluster

            run_all = functools.partial(map_on_cluster, self._maker(), client=client, return_errors=return_errors)
        if as_float:
            real = self._real_numbers
            outcomes = map_converted(real.quantized, run_all, samples, return_errors)
            return (each if isinstance(each, TosaError) else real.dequantized(each) for each in outcomes)
        if client is None:
            return run_all(samples)
        return map_converted(self._signature.with_photos_read, run_all, samples, return_errors)  # workers see no files

    def outcome(self, inputs: Any, *, as_float: bool | None = None) -> dict[str, Any] | TosaError:
        """As `run`, but returns an error that other inputs might not meet, where `run` raises it."""
        try:
            return self.run(inputs, as_float=as_float)
        except (FormatError, InputError, LevelError, LimitError, UnpredictableError) as error:
            return error.with_traceback(None)

    def reset(self) -> None:
        """Gives the variables their initial values again."""
        self.variables.reset()

    def profile(self, inputs: Any = None) -> list[KernelTime]:
        """Times each kernel in one run, which leaves the variables as they are."""
        arrays = self._bind(inputs)
        with self._guard.lock:
            variant = self._static or self._variant_for(arrays)
            variant.prepare()
            return self.variables.profile(variant, arrays)

    def sources(self, inputs: Any = None, arch: str | None = None) -> dict[str, bytes]:
        """The generated code by file name. It needs no device, and needs inputs only if they decide shapes."""
        with self._guard.lock:
            partitions = (self._static or self._variant_for(self._bind(inputs))).partitioned.partitions
        return {
            name if len(partitions) == 1 else f"part{index}_{name}": source
            for index, partition in enumerate(partitions)
            for name, source in partition.backend.sources(partition.graph, self.options, arch).items()
        }

    def as_backends_see(self, inputs: Any = None) -> tuple[Graph, list[Any]]:
        """The graph for these inputs, with no variables or block-scaled tensors, and the arrays that it takes."""
        arrays = self._bind(inputs)
        with self._guard.lock:
            graph, cells, _ = (self._static or self._variant_for(arrays)).stateless
            return graph, [*arrays, *self.variables.arrays_for(cells, arrays)]

    @functools.cached_property
    def _real_numbers(self) -> RealNumbers:
        return RealNumbers(self.graph, self.backends, self.images)

    def _bind(self, inputs: Any) -> list[Any]:
        return self._signature.bind(self._real_numbers.quantized(inputs) if self.as_float else inputs)

    def _run_in_python(self, inputs: Any) -> dict[str, Any]:
        arrays = self._signature.bind(inputs)
        with self._guard.lock:
            variant = self._static or self._variant_for(arrays)
            if not variant.is_prepared:
                self.prepare()
                variant.prepare()
            results = self.variables.run(variant, arrays)
            if not self._shape_inputs:  # a shortcut compares shapes, but not the values that decide them
                self.variables.allow_shortcut(variant)
        return variant.named(results)

    def _maker(self) -> Callable[[int], Model]:
        """What makes this model in another process, whose own defaults stand for those that were left as they were."""
        defaults = vars(Options())
        options = {name: value for name, value in vars(self.options).items() if value != defaults[name]}
        backends = [each.name if registry.is_installed(each) else each for each in self.backends]
        settings = {"level": self.level, "custom": self.custom, "trace": self.traces}
        return functools.partial(_remade, self.graph, backends, options, settings)

    def _map_listed(self, samples: Sequence[Any], run: Callable[[Any], Any]) -> Iterator[Iterator[Any]]:
        """Samples that all exist already can be taken in stacks, with no effect that their maker could see."""
        if len(samples) > 1:
            self.prepare()
        variant = self._static
        if isinstance(samples, np.ndarray) and (staged := self._staged_map(run)):
            yield staged.outcomes(samples)
            return
        if not (variant and variant.stacker and len(samples) > 1):
            yield self._map_here(iter(samples), run)
            return
        size = variant.stacker.stack_size()
        for part in (samples[first : first + size] for first in range(0, len(samples), size)):
            columns = self._signature.columns(part)
            with self._guard.lock:
                results = None if columns is None else variant.stacker.run_stacked(columns, len(part))
            yield map(run, part) if results is None else variant.named_rows(results, len(part))

    def _map_here(self, samples: Iterator[Any], run: Callable[[Any], Any]) -> Iterator[Any]:
        variant = None if self.graph.variables else self._static
        for first in samples:
            size = self.batch_size
            if variant is None or size == 1:
                yield run(first)
                continue
            if (staged := self._staged_map(run)) and not self._signature.is_on_device(first):
                yield from staged.outcomes(itertools.chain([first], samples))
                return
            batch: list[Any] = []
            try:
                for sample in itertools.chain([first], itertools.islice(samples, size - 1)):
                    batch.append(self._signature.copied(sample))  # whatever makes samples may reuse its arrays
            except Exception:  # the samples before still get their outputs
                yield from self._run_batch(variant, batch, run)
                raise
            yield from self._run_batch(variant, batch, run)

    def _staged_map(self, run: Callable[[Any], Any]) -> StagedMap | None:
        whole = self._static.partitioned.whole if self._static and self.batch_size > 1 else None
        if not (self._static and whole and whole.outputs and whole.backend.is_trusted and whole.own.stages_batches):
            return None
        from tosa_core.runtime.staging import StagedMap

        return StagedMap(self._static, whole, self._signature, self._guard, run)

    def _run_batch(self, variant: Variant, batch: list[Any], run: Callable[[Any], Any]) -> Iterator[Any]:
        try:
            arrays = [self._signature.bind(sample) for sample in batch]
            with self._guard.lock:
                return map(variant.named, variant.partitioned.run_many(arrays))
        except (FormatError, InputError, UnpredictableError):
            return map(run, batch)  # to find the sample that is at fault

    def _new_variant(self, specialized: Graph) -> Variant:
        graph = with_every_tensor_as_output(specialized, self._traced) if self.traces else specialized
        return Variant(
            graph, self.backends, replace(self.options, shared_constants=self._shared_constants), self.custom
        )

    def _variant_for(self, arrays: list[Any]) -> Variant:
        named = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
        values = {tensor.name: np.array(to_host(named[tensor.name], self.backends)) for tensor in self._shape_inputs}
        key = (*(tuple(array.shape) for array in arrays), *(value.tobytes() for value in values.values()))
        variant = self._variants.pop(key, None) or self._specialized(named, values)
        self._variants[key], self._guard.shortcut = variant, None
        while len(self._variants) > self.max_variants:
            del self._variants[next(iter(self._variants))]
        return variant

    def _specialized(self, arrays: dict[str, Any], values: dict[str, Any]) -> Variant:
        shapes = [tuple(arrays[tensor.name].shape) for tensor in self.graph.inputs]
        variant = self._new_variant(validation.specialize(self.graph, shapes, values, self.level))
        for tensor in variant.inputs:  # only now are the shapes of block scales known
            check_shape(tuple(arrays[tensor.name].shape), tensor, f"input {tensor.name!r}")
        return variant

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {self.inputs} -> {self.outputs}>"


def _remade(
    graph: Graph, backends: BackendChoice, options: dict[str, Any], settings: dict[str, Any], threads: int
) -> Model:
    return Model(graph, backends, Options(**{"threads": threads, **options}), **settings)
