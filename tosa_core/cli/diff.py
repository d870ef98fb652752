"""`tosa-core diff`."""

from __future__ import annotations

import collections
import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tosa_core.cli import arguments as shared
from tosa_core.cli import real_inputs as real
from tosa_core.cli.terminal import complain, exit_code, say
from tosa_core.errors import BackendFailed, InputError, LevelError, LimitError, TosaError, UnpredictableError

if TYPE_CHECKING:
    from tosa_core.datasets.samples import Dataset
    from tosa_core.diffing.report import Report
    from tosa_core.fuzzing.child_diffs import Compare

_REPORT = "Report"
_MOST_FAILURES_IN_A_ROW = 10  # a backend that cannot compile the model would otherwise try again for every sample


def diff(
    model_file: shared.ModelFile,
    inputs: shared.InputFiles = None,
    random_inputs: shared.RandomInputs = False,
    seed: shared.Seed = 0,
    shapes: shared.Shapes = None,
    dataset: Annotated[
        Path | None, Option(help="A folder of samples, or a stacked .npz.", rich_help_panel="Inputs")
    ] = None,
    as_float: real.AsFloat = False,
    scales: real.Scales = None,
    normalize: real.Normalize = None,
    mean: real.Mean = None,
    std: real.Std = None,
    resize: real.Resize = None,
    size: real.Size = None,
    layout: real.Layout = None,
    bgr: real.Bgr = False,
    interpolation: real.Interpolation = "bilinear",
    against: shared.Against = None,
    names: shared.DumpMap = None,
    backends: shared.Compared = None,
    html: Annotated[Path | None, Option(help="Write the report as one page.", rich_help_panel=_REPORT)] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.", rich_help_panel=_REPORT)] = False,
    every_tensor: Annotated[
        bool, Option("--every-tensor", help="Look inside even if the outputs are right.", rich_help_panel=_REPORT)
    ] = False,
    tolerance: Annotated[
        int, Option(min=0, help="How far an integer may be from its value.", rich_help_panel=_REPORT)
    ] = 0,
    threads: shared.Threads = None,
    fast_paths: shared.FastPaths = None,
    check: shared.Check = True,
    level: shared.Level = "none",
    device: shared.Device = None,
    max_memory: shared.MaxMemory = None,
    max_loop_trips: shared.MaxLoopTrips = None,
    timeout: shared.Timeout = 1e6,
    function: shared.Function = None,
) -> None:
    """Find the first tensor that a backend, or a dump from a device, gets wrong."""
    from tosa_core.diffing.case import Preparer
    from tosa_core.diffing.comparison import Differ
    from tosa_core.fuzzing.child_diffs import comparing
    from tosa_core.host.files import atomic_write

    if dataset and (inputs or random_inputs or shapes or against):
        raise InputError("--dataset cannot be used with --input, --random-inputs, --shape or --against")
    shared.refuse_to_overwrite([html], [model_file, dataset, against, names, *map(Path, inputs or ())])
    graph = real.load_with_scales(model_file, scales, function=function)
    options = shared.engine_options(
        fast_paths, threads=threads, check=check, device=device, max_memory=max_memory, max_loop_trips=max_loop_trips
    )
    tested = shared.compared(backends, bool(against))
    make_differ = functools.partial(Differ, tested, options, every_tensor=every_tensor, tolerance=tolerance)
    images = real.image_format(normalize, mean, std, resize, size, layout, bgr, interpolation)
    preparer = Preparer(graph, level, as_float)
    with comparing(make_differ, preparer, timeout) as compare:
        if dataset:
            from tosa_core.datasets.samples import Dataset

            report, code = _diff_dataset(compare, Dataset(dataset, preparer.inputs, None, complain, images), as_json)
        else:
            arrays = shared.read_inputs(preparer.inputs, inputs, random_inputs, seed, shapes, images)
            try:
                report = compare(arrays, against, names)
            except BackendFailed as error:
                if as_json:
                    print(json.dumps({"ok": False, "first": None, "failure": _failure(error)}))
                raise
            code = int(not report.ok)
            print(json.dumps(report.to_dict()) if as_json else report)
    if html and report is not None:
        with atomic_write(html) as file:
            file.write(report.to_html(model_file.name).encode())
    raise Exit(code)


def _failure(error: BackendFailed) -> dict[str, str]:
    return {"backend": error.backend, "message": str(error)}


def _diff_dataset(compare: Compare, dataset: Dataset, as_json: bool) -> tuple[Report | None, int]:
    """Returns the report on the first sample that differs, or else on the last, and the exit code."""
    from tosa_core.cli.dataset import progress_bar
    from tosa_core.diffing.wording import headline, nothing_ran, places

    kept: Report | None = None
    differing: dict[str, str] = {}
    failed: dict[str, TosaError] = {}
    ran: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    refusals: dict[str, str | None] = {}
    tried = in_a_row = 0
    with progress_bar() as progress:
        for sample in progress.track(dataset, len(dataset), description="samples"):
            try:
                report = None if sample.error else compare(sample.inputs)
            except (BackendFailed, InputError, LevelError, LimitError, UnpredictableError) as error:
                report, sample = None, sample._replace(error=error.with_traceback(None))
            tried, in_a_row = tried + 1, in_a_row + 1 if isinstance(sample.error, BackendFailed) else 0
            if sample.error:
                failed[sample.name] = sample.error
                complain(f"sample {sample.name!r}: {sample.error}")
            elif report is not None:
                kept = report if not differing else kept
                for source in report.sources:
                    ran[source.name].update(source.ran)
                refusals |= {source.name: source.refusal for source in report.idle}
                if report.first:
                    differing[sample.name] = report.first.tensor
                    if not as_json:
                        say(f"sample {sample.name!r}: {headline(report.first)}")
            if in_a_row == _MOST_FAILURES_IN_A_ROW:
                break
    failures = [
        _failure(error) | {"sample": name} for name, error in failed.items() if isinstance(error, BackendFailed)
    ]
    untried = len(dataset) - tried
    # One sample may take a branch that has nothing for a backend, so only the totals show that it was not tested.
    idle = [name for name in refusals if not next(iter(ran[name].values()))]
    if as_json:
        ok = not (differing or failed or idle)
        summary = {"ok": ok, "samples": len(dataset), "differing": differing, "ran": ran, "idle": idle}
        summary |= {"untried": untried} | ({"failure": failures[0]} if failures else {})
        whole = kept.to_dict() if kept is not None else {"first": None}
        print(json.dumps(whole | summary | {"failed": {name: str(error) for name, error in failed.items()}}))
    else:
        if differing:
            print(f"\nOn sample {next(iter(differing))!r}:\n{kept}\n")
        for name, counts in ran.items():
            say(f"{name}: {places(counts)}")
        for name in idle:
            say(nothing_ran(ran[name], refusals[name]))
        if untried:
            say(f"A backend failed on {in_a_row} samples in a row, so the other {untried} were not tried")
        blame = f", {len(failures)} of them because a backend failed" if failures else ""
        say(f"{len(dataset)} samples: {len(differing)} differ, {len(failed)} could not be run{blame}")
    return kept, 1 if differing or idle or failures else next(map(exit_code, failed.values()), 0)
