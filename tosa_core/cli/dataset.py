"""`tosa-core run --dataset`."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tosa_core.cli.terminal import complain, exit_code, say
from tosa_core.datasets.chunks import ChunkedResults
from tosa_core.datasets.results import Results
from tosa_core.datasets.runner import Outcome, run_dataset
from tosa_core.datasets.samples import Dataset
from tosa_core.datasets.scoring import LabelError, Scorer, Tally, why_unscorable
from tosa_core.errors import BackendError, InputError
from tosa_core.runtime.model import Model
from tosa_core.runtime.signature import as_callers_see

if TYPE_CHECKING:
    from rich.progress import Progress

# Whoever gives a name like these expects a file of that format, not a folder.
_FILE_SUFFIX = re.compile(r"\.(bin|c|csv|h|h5|hex|json|mat|npy|pkl|pt|raw|tsv|txt|xlsx|zip)", re.IGNORECASE)


def connect(scheduler: str | None) -> contextlib.AbstractContextManager[Any]:
    """A Dask client for `--scheduler`, or None without it."""
    if scheduler is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client

        client = Client(scheduler, set_as_default=False, timeout=10)
    except ImportError as error:
        raise BackendError("--scheduler needs Dask: install tosa-core with its `dask` extra") from error
    except (OSError, ValueError) as error:
        raise BackendError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from error
    if not client.nthreads():
        complain(f"waiting for a worker to join {scheduler}")
    return contextlib.closing(client)


def progress_bar() -> Progress:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def run_on_dataset(
    model: Model,
    model_file: Path,
    source: Path,
    output: Path | None,
    labels: Path | None,
    classes: Path | None,
    scores: str | None,
    threshold: float | None,
    scheduler: str | None,
    function: str | None,
) -> None:
    stacked = output if output and output.suffix.lower() == ".npz" and not output.is_dir() else None
    if output and _FILE_SUFFIX.fullmatch(output.suffix) and not output.is_dir():
        raise InputError(f"a data set's results go to a folder or an .npz file, not to a {output.suffix} file")
    dataset = Dataset(source, model.inputs, labels, complain, model.images, classes)
    scorer = _scorer(model, scores, threshold)
    if scorer and (reason := why_unscorable(dataset.labels, scorer)):
        complain(reason)
        scorer = None
    if not scheduler:
        model.prepare()
    folder = stacked.with_name(f"{stacked.name}.parts") if stacked else output
    counts: collections.Counter[str] = collections.Counter()
    failure_code, tally = 0, Tally()

    def report(outcome: Outcome) -> None:
        nonlocal failure_code
        if outcome.score:
            tally.add(outcome.score)
        counts["failed" if outcome.error else "earlier" if outcome.was_finished else "ran"] += outcome.samples
        if outcome.error:
            counts["refused_labels"] += isinstance(outcome.error, LabelError)
            complain(f"sample {outcome.name!r}: {outcome.error}")
            failure_code = failure_code or exit_code(outcome.error)
        if progress:
            progress.advance(task, outcome.samples)

    bar = progress_bar() if sys.stderr.isatty() else contextlib.nullcontext()  # it is slow to import
    with connect(scheduler) as client, bar as progress:
        results = (
            (ChunkedResults if stacked else Results)(folder, _origin(model, model_file, function)) if folder else None
        )
        if progress:
            task = progress.add_task("samples", total=len(dataset))
        run_dataset(model, dataset, results, scorer, report, complain, client)
    say(
        f"{len(dataset)} samples: {counts['ran']} ran, {counts['earlier']} were already done, {counts['failed']} failed"
    )
    if counts["refused_labels"]:  # the others may be off too, as when classes are counted from 1
        complain(f"there is no accuracy, since the labels of {counts['refused_labels']} samples cannot be scored")
    elif tally.labelled:
        say(f"accuracy: {tally.correct / tally.labelled:.2%} ({tally.correct} of {tally.labelled})")
        if tally.in_top_five is not None:
            say(f"top-1: {tally.correct / tally.labelled:.2%}, top-5: {tally.in_top_five / tally.labelled:.2%}")
    if results and stacked and failure_code:
        complain(f"{str(stacked)!r} needs every sample; the finished ones are in {str(folder)!r}")
    elif isinstance(results, ChunkedResults) and stacked:
        results.stack_into(stacked, dataset.names)
    raise typer.Exit(failure_code)


def _scorer(model: Model, scores: str | None, threshold: float | None) -> Scorer | None:
    tensor = next((each for each in as_callers_see(model.graph.outputs) if scores in (None, each.name)), None)
    if tensor is None and scores is not None:
        raise InputError(f"there is no output {scores!r}; the graph has {model.outputs}")
    return Scorer(model.graph, tensor, threshold, model.as_float) if tensor else None


def _origin(model: Model, model_file: Path, function: str | None) -> dict[str, Any]:
    with model_file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    scales = [tensor.quantization for tensor in (*model.graph.inputs, *model.graph.outputs)]
    # These are left out where they are unset, as the first release's folders have them.
    later = {"function": function, "setting of --float or --scale": model.as_float and repr(scales)}
    return {
        "model": digest,
        "backend": [backend.name for backend in model.backends],
        "setting of --optimize": model.options.optimize,
        "setting of --check": model.options.check,
        **{key: value for key, value in later.items() if value},
    }
