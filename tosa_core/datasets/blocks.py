"""Reads a data set a block of samples at a time, in a thread, so that the model does not wait for the disk."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from tosa_core.datasets.digests import digests_of
from tosa_core.datasets.samples import BLOCK_BYTES, BLOCK_SAMPLES, Dataset, Sample, Stacked
from tosa_core.errors import TosaError
from tosa_core.graph.dtypes import Array

_BLOCK_SECONDS = 0.1


class Block(NamedTuple):
    """Samples that were read, with one of each field for each, and then those that could not be."""

    names: Sequence[str]
    inputs: Any  # as `Model.map` takes them: dictionaries, or one array with the samples along its first side
    labels: Any
    digests: Sequence[bytes]
    unreadable: Sequence[Sample] = ()


def read_ahead(dataset: Dataset, with_digests: bool) -> Generator[Block, None, None]:
    """An error is raised after the samples that came before it."""
    if dataset.is_stacked:
        blocks = (_of_stacks(each, with_digests) for each in dataset.stacked())
    else:
        blocks = (_of_samples(each, with_digests) for each in _grouped(iter(dataset)))
    with ThreadPoolExecutor(1, "tosa-core-reader") as reader:
        coming = reader.submit(next, blocks, None)
        while block := coming.result():
            coming = reader.submit(next, blocks, None)
            yield block


def _of_stacks(stacked: Stacked, with_digests: bool) -> Block:
    names, stacks, labels = stacked
    count = len(names)
    inputs: Any
    if len(stacks) == 1:
        (inputs,) = stacks.values()
    else:
        inputs = [{name: stack[row, ...] for name, stack in stacks.items()} for row in range(count)]
    digests = digests_of(stacks, count) if with_digests else [b""] * count
    return Block(names, inputs, [None] * count if labels is None else labels, digests)


def _of_samples(samples: Sequence[Sample], with_digests: bool) -> Block:
    def digest(inputs: dict[str, Array]) -> bytes:
        return digests_of({name: array[None] for name, array in inputs.items()}, 1)[0] if with_digests else b""

    rows = [(each.name, each.inputs, each.label, digest(each.inputs)) for each in samples if not each.error]
    names, inputs, labels, digests = zip(*rows, strict=True) if rows else [()] * 4
    return Block(names, inputs, labels, digests, [each for each in samples if each.error])


def _grouped(samples: Iterator[Sample]) -> Iterator[list[Sample]]:
    group, size, deadline = list[Sample](), 0, time.monotonic() + _BLOCK_SECONDS
    try:
        for sample in samples:
            group.append(sample)
            size += sum(array.nbytes for array in sample.inputs.values())
            if len(group) >= BLOCK_SAMPLES or size >= BLOCK_BYTES or time.monotonic() > deadline:
                yield group
                group, size, deadline = [], 0, time.monotonic() + _BLOCK_SECONDS
    except TosaError:
        yield group
        raise
    yield group
