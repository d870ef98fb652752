"""`tosa-core accuracy`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import tosa_core
from tosa_core.cli import arguments as shared
from tosa_core.cli import real_inputs as real
from tosa_core.cli.terminal import complain, exit_code, print_table
from tosa_core.errors import InputError, TosaError

if TYPE_CHECKING:
    from tosa_core.accuracy_analysis.report import AccuracyReport

_REPORT = "Report"


def accuracy(
    model_file: shared.ModelFile,
    reference: Annotated[Path, Option(metavar="FLOAT", help="The float version of MODEL, in any format.")],
    inputs: shared.InputFiles = None,
    reference_inputs: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="The same sample as the float model takes it. May be repeated.",
            rich_help_panel="Inputs",
        ),
    ] = None,
    dataset: shared.DatasetPath = None,
    labels: shared.LabelFile = None,
    classes: shared.ClassFile = None,
    scores: shared.Scores = None,
    threshold: shared.Threshold = None,
    scheduler: shared.Scheduler = None,
    scales: real.Scales = None,
    normalize: real.Normalize = None,
    mean: real.Mean = None,
    std: real.Std = None,
    resize: real.Resize = None,
    size: real.Size = None,
    layout: real.Layout = None,
    bgr: real.Bgr = False,
    interpolation: real.Interpolation = "bilinear",
    html: Annotated[Path | None, Option(help="Write the report as one page.", rich_help_panel=_REPORT)] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.", rich_help_panel=_REPORT)] = False,
    backends: Annotated[
        list[str] | None,
        Option(
            "--backend",
            "-b",
            metavar="NAME",
            help="For MODEL. Default: numpy. Repeat it to allow fallback.",
            rich_help_panel="Engine",
        ),
    ] = None,
    threads: shared.Threads = None,
    check: shared.Check = True,
    level: shared.Level = "none",
    device: shared.Device = None,
    max_memory: shared.MaxMemory = None,
    max_loop_trips: shared.MaxLoopTrips = None,
    function: shared.Function = None,
) -> None:
    """Measure a quantised model against its float version, and find the layers that lose accuracy."""
    from tosa_core.accuracy_analysis import samples
    from tosa_core.accuracy_analysis.analysis import Analysis
    from tosa_core.cli.dataset import connect, progress_bar
    from tosa_core.host.files import atomic_write

    if bool(dataset) == bool(inputs or reference_inputs):
        raise InputError("give either a sample, with --input or --reference-inputs, or a --dataset")
    if not dataset and (labels or classes or scores or scheduler or threshold is not None):
        raise InputError("--labels, --classes, --scores, --threshold and --scheduler are for --dataset")
    files = map(Path, (*(inputs or ()), *(reference_inputs or ())))
    shared.refuse_to_overwrite([html], [model_file, reference, dataset, labels, classes, *files])
    graph, float_graph = real.load_with_scales(model_file, scales, function=function), tosa_core.load(reference)
    options = shared.engine_options(
        threads=threads, check=check, device=device, max_memory=max_memory, max_loop_trips=max_loop_trips
    )
    images = real.image_format(normalize, mean, std, resize, size, layout, bgr, interpolation)
    analysis = Analysis(graph, float_graph, backends or "numpy", options, None, level, scores, threshold)
    failure_code = 0

    def on_sample(name: str, error: TosaError | None) -> None:
        nonlocal failure_code
        if error:
            complain(f"sample {name!r}: {error}")
            failure_code = failure_code or exit_code(error)
        progress.advance(task)

    if dataset:
        data = samples.open_dataset(dataset, analysis.inputs, labels, complain, images, classes)
        with connect(scheduler) as client, progress_bar() as progress:
            task = progress.add_task("samples", total=len(data))
            report = analysis.on_dataset(data, client, on_sample)
    else:
        floats = shared.read_inputs(float_graph.inputs, reference_inputs, images=images) if reference_inputs else None
        given = shared.read_inputs(samples.as_given(analysis.inputs), inputs, images=images) if inputs else floats
        report = analysis.report(samples.from_arrays(given, floats, None, analysis.inputs, images))
        for name, error in report.failed.items():
            complain(f"sample {name!r}: {error}")
            failure_code = 2
    if as_json:
        print(json.dumps(report.to_dict()))
    else:
        _print_layers(report)
        print(f"\n{report}")
    if html:
        with atomic_write(html) as file:
            file.write(report.to_html(model_file.name).encode())
    raise Exit(failure_code)


def _print_layers(report: AccuracyReport) -> None:
    figures = "SNR so far", "cosine", "own SNR", "at outputs", "saturated", "levels", "rank"
    rows = (
        [
            each.tensor,
            each.layer or "",
            each.operator,
            f"{each.snr:.1f}",
            f"{each.cosine:.4f}",
            f"{each.own_snr:.1f}",
            "" if each.output_snr is None else f"{each.output_snr:.1f}",
            f"{100 * each.saturated:.3g}%" if each.saturated else "",
            each.levels_used or "",
            each.rank,
            " ".join(str(channel.index) for channel in each.worst_channels),
        ]
        for each in report.layers
    )
    print_table(["tensor", "layer", "operator", *figures, "worst channels"], rows, figures)
