"""Takes a data set through a model."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tosa_core.arrays.array_files import all_from_stored
from tosa_core.datasets.blocks import Block, read_ahead
from tosa_core.datasets.digests import is_digest_of
from tosa_core.datasets.known_faults import current_revision, fixed_since
from tosa_core.datasets.results import Results
from tosa_core.datasets.samples import BLOCK_BYTES, Dataset
from tosa_core.datasets.scoring import LabelError, Score, Scorer
from tosa_core.errors import InputError, TosaError
from tosa_core.graph.dtypes import Array
from tosa_core.graph.text import some_of
from tosa_core.runtime.model import Model

_REPORTED_TOGETHER, _REPORT_SECONDS = 1024, 0.1


class Outcome(NamedTuple):
    """Of one sample, or of so many `samples` that succeeded, from this one on."""

    name: str
    error: TosaError | None = None
    was_finished: bool = False  # by an earlier run
    score: Score | None = None
    samples: int = 1


def run_dataset(
    model: Model,
    dataset: Dataset,
    results: Results | None,
    scorer: Scorer | None,
    report: Callable[[Outcome], None],
    notify: Callable[[str], None],
    client: Any = None,
) -> None:
    """Reports the samples as they end. `notify` is told of earlier results that are not kept, or not used."""
    earlier = _EarlierResults(results, dataset, notify) if results and results.is_resumed else None
    if results and earlier and model.graph.variables:
        raise InputError(f"a graph with variables cannot resume, and {str(results.folder)!r} holds earlier results")
    running: collections.deque[tuple[str, bytes, Array | None]] = collections.deque()
    ran, kept = _Successes(scorer, report, False), _Successes(scorer, report, True)

    def failed(name: str, error: TosaError) -> None:
        report(Outcome(name, error))
        if results and (stale := results.set_aside(name)):
            notify(f"sample {name!r}: its earlier result no longer holds, and is now {str(stale)!r}")

    def unfinished(block: Block) -> Any:
        """The inputs of those that have to run."""
        for sample in block.unreadable:
            assert sample.error
            failed(sample.name, sample.error)
        rows = zip(block.names, block.digests, block.labels, strict=True)
        if not earlier:
            running.extend(rows)
            return block.inputs
        left = []
        for (name, digest, label), inputs in zip(rows, block.inputs, strict=True):
            named = inputs if isinstance(inputs, dict) else {model.inputs[0].name: np.asarray(inputs)}
            if (outputs := earlier.outputs(name, digest, named)) is not None:
                kept.add(name, all_from_stored(outputs, model.outputs), label)
            else:
                running.append((name, digest, label))
                left.append(named)
        return left

    with contextlib.ExitStack() as ending:
        blocks = ending.enter_context(contextlib.closing(read_ahead(dataset, results is not None)))
        for flush in kept.flush, ran.flush, *([results.flush] if results else []):
            ending.callback(flush)
        for outputs in _mapped(model, map(unfinished, blocks), client):
            name, digest, label = running.popleft()
            if isinstance(outputs, TosaError):
                failed(name, outputs)
                continue
            if results:
                results.store(name, digest, outputs)
            ran.add(name, outputs, label)
    if earlier and earlier.strays:
        notify(f"{earlier.strays}. They were left as they are")


def _mapped(model: Model, blocks: Iterator[Any], client: Any) -> Iterator[Any]:
    """A CPU takes a whole block at once, on all its threads. A cluster or a GPU is kept busy by an unbroken stream."""
    if client is not None or model.batch_size > 1:
        return model.map(itertools.chain.from_iterable(blocks), client=client, return_errors=True)
    # A generator's variable would keep the last block alive while the one after next is read.
    return itertools.chain.from_iterable(map(functools.partial(model.map, return_errors=True), blocks))


class _Successes:
    """Scores and reports samples many at a time, since one by one would take longer than a small model does."""

    def __init__(self, scorer: Scorer | None, report: Callable[[Outcome], None], was_finished: bool) -> None:
        self._scorer, self._report, self._was_finished = scorer, report, was_finished
        self._held: list[tuple[str, dict[str, Array], Array | None]] = []
        self._room, self._due = 0, 0.0

    def add(self, name: str, outputs: dict[str, Array], label: Array | None) -> None:
        self._held.append((name, outputs, label))
        if len(self._held) >= self._room or time.monotonic() > self._due:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._due = self._held, [], time.monotonic() + _REPORT_SECONDS
        if not held:
            return
        names, rows, labels = zip(*held, strict=True)
        self._room = min(_REPORTED_TOGETHER, BLOCK_BYTES // (1 + sum(array.nbytes for array in rows[0].values())))
        score = self._scorer.score_together(rows, labels) if self._scorer else Score()
        if score is not None:
            self._report(Outcome(names[0], None, self._was_finished, score, len(held)))
            return
        for name, outputs, label in held:
            try:
                score = self._scorer.score(outputs, np.asarray(label)) if self._scorer and label is not None else None
                self._report(Outcome(name, None, self._was_finished, score))
            except LabelError as error:
                self._report(Outcome(name, error))


class _EarlierResults:
    """Decides which results a resumed run keeps."""

    def __init__(self, results: Results, dataset: Dataset, notify: Callable[[str], None]) -> None:
        self._results, self._notify, self._outdated = results, notify, set[int]()
        self._folder, others = repr(str(results.folder)), results.other_than(dataset.names)
        self.strays = others and f"{self._folder} holds results of samples that this data set lacks: {some_of(others)}"

    def outputs(self, name: str, digest: bytes, inputs: dict[str, Array]) -> dict[str, Array] | None:
        """None if the sample has to run."""
        stored = self._results.stored(name)
        if stored is None:
            return None
        if not is_digest_of(stored.digest, digest, inputs):
            if self.strays:  # it is another data set's folder, and going on would mix the two
                raise InputError(f"{self.strays}, and its {name!r} is from other inputs. Choose another folder")
            return None
        if stored.revision < current_revision() and stored.revision not in self._outdated:
            self._outdated.add(stored.revision)
            self._notify(
                f"{self._folder} holds results from an earlier release, which may be wrong, so they are computed "
                f"again. Fixed since then: {fixed_since(stored.revision)}"
            )
        return stored.outputs if stored.revision >= current_revision() else None
