"""`tosa-core reduce`."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import tosa_core
from tosa_core.cli import arguments as shared
from tosa_core.cli.terminal import say
from tosa_core.errors import InputError
from tosa_core.graph.text import printable_lines

if TYPE_CHECKING:
    from tosa_core.contract.options import Options
    from tosa_core.diffing.case import Case

_NOTHING_FAILS = "nothing to reduce: no tensor is wrong on these inputs"


def reduce(
    model_file: shared.ModelFile,
    inputs: shared.InputFiles = None,
    output: Annotated[
        Path, Option("--output", "-o", help="A .tosa or .json file. The inputs go in an .npz beside it.")
    ] = Path("reduced.tosa"),
    random_inputs: shared.RandomInputs = False,
    seed: shared.Seed = 0,
    shapes: shared.Shapes = None,
    against: shared.Against = None,
    names: shared.DumpMap = None,
    backends: shared.Compared = None,
    trials: Annotated[int, Option(min=1, help="How many smaller graphs to try, at most.")] = 200,
    timeout: shared.Timeout = 600,
    threads: shared.Threads = None,
    fast_paths: shared.FastPaths = None,
    device: shared.Device = None,
    function: shared.Function = None,
) -> None:
    """Shrink a graph and inputs that a backend gets wrong, or crashes or hangs on."""
    from tosa_core.diffing.case import Preparer
    from tosa_core.fuzzing.saved import save_case
    from tosa_core.runtime.signature import as_callers_see

    if output.suffix not in (".tosa", ".json"):
        raise InputError(f"--output must end in .tosa or .json, not {str(output)!r}")
    dump = output.with_suffix(".dump.npz") if against else None
    read = [model_file, against, names, *map(Path, inputs or ())]
    shared.refuse_to_overwrite([output, output.with_suffix(".npz"), dump], read)
    graph = tosa_core.load(model_file, function=function)
    case = Preparer(graph).case(shared.read_inputs(as_callers_see(graph.inputs), inputs, random_inputs, seed, shapes))
    options = shared.engine_options(fast_paths, threads=threads, device=device)
    if against and dump:
        small, report = _cut_from_dump(case, options, against, names, dump)
    elif names:
        raise InputError("--map is for --against")
    else:
        small, report = _shrunk(case, options, shared.compared(backends), timeout, trials)
    save_case(small, output)
    print(printable_lines(report), end="\n\n")
    say(f"From {_size(case)} to {_size(small)}: {', '.join(each.kind for each in small.graph.operators)}")
    say(f"Wrote {', '.join(str(path) for path in (output, output.with_suffix('.npz'), dump) if path)}")


def _shrunk(case: Case, options: Options, backends: list[list[str]], timeout: float, trials: int) -> tuple[Case, str]:
    from tosa_core.cli.dataset import progress_bar
    from tosa_core.fuzzing.reduction import Reducer
    from tosa_core.fuzzing.trials import Failure, Mode, Samples
    from tosa_core.fuzzing.workers import TrialWorkers

    with (
        contextlib.closing(TrialWorkers(list(map(tuple, backends)), options, timeout)) as workers,
        progress_bar() as bar,
    ):
        task = bar.add_task("trials", total=trials)
        failure, undefined, *_ = workers.trial(case)
        if failure is None:
            raise undefined or InputError(_NOTHING_FAILS)

        def fails(candidate: Case, later: Samples, mode: Mode) -> Failure | None:
            bar.advance(task)
            return workers.trial(candidate, [failure.backend], later, mode).failure

        reducer = Reducer(fails, trials)
        small = reducer.finished(reducer.outlined([case], failure))
    return small.case, small.report


def _cut_from_dump(case: Case, options: Options, against: Path, names: Path | None, output: Path) -> tuple[Case, str]:
    """The device cannot be run again, so the suspects are cut out whole, with what it made of them."""
    from tosa_core.arrays.array_files import write_npz
    from tosa_core.diffing.comparison import Differ
    from tosa_core.diffing.dumps import read_dump
    from tosa_core.host.files import atomic_write

    report = Differ([], options).compare(case, against, names)
    small = next((finding.case for finding in report.findings if finding.case), None)
    if small is None:
        raise InputError(_NOTHING_FAILS if report.ok else "the dump was made from other inputs or constants")
    with atomic_write(output) as file, contextlib.ExitStack() as files:
        dumped = read_dump(against, case.graph, names, files).tensors
        write_npz(file, {tensor.name: dumped[tensor] for tensor in small.graph.outputs if tensor in dumped})
    return small, str(report)


def _size(case: Case) -> str:
    count, elements = len(case.graph.operators), sum(math.prod(tensor.shape) for tensor in case.graph.tensors())
    return f"{count:,} operator{'s' * (count != 1)} and {elements:,} elements"
