"""`tosa-core fuzz`."""

from __future__ import annotations

import itertools
import math
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from tosa_core.cli import arguments as shared
from tosa_core.cli import campaigns
from tosa_core.cli.terminal import say

if TYPE_CHECKING:
    from tosa_core.fuzzing.campaign import Outcome
    from tosa_core.fuzzing.reduction import Reproducer
    from tosa_core.fuzzing.summary import Group

_AIM, _USUAL_COUNT, _USUAL_STEPS, _USUAL_TIMEOUT = "Aim", 100, 8, 60


def _repeated(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=f"{text} May be repeated.", rich_help_panel=_AIM)


def fuzz(
    backends: shared.Compared = None,
    seed: Annotated[int, Option(min=0, help="The first graph's seed. Each next graph has the next.")] = 0,
    count: Annotated[
        int | None, Option(min=1, help="How many graphs. Default: 100, or no limit with --seconds.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The folder for failures.")] = Path("fuzz-failures"),
    profiles: Annotated[list[str] | None, _repeated("--profile", "int|fp", "Keep to this profile.")] = None,
    extensions: Annotated[list[str] | None, _repeated("--extension", "NAME", "Allow only this, or `none`.")] = None,
    version: Annotated[
        str | None, Option(metavar="1.0|1.1", help="Default: 1.0 with a profile or extension.", rich_help_panel=_AIM)
    ] = None,
    level: Annotated[str, Option(metavar="8k|none", help="Keep to this level.", rich_help_panel=_AIM)] = "none",
    operators: Annotated[list[str] | None, _repeated("--operator", "KIND", "Put this in every graph.")] = None,
    types: Annotated[list[str] | None, _repeated("--type", "TYPE", "Keep to this type and its sums.")] = None,
    accepted: Annotated[
        bool, Option("--accepted", help="Keep to operators that the backends accept.", rich_help_panel=_AIM)
    ] = False,
    size: Annotated[
        Literal["small", "large"], Option(help="Large makes layers of real networks' sizes.", rich_help_panel=_AIM)
    ] = "small",
    max_steps: Annotated[
        int, Option(min=1, help="The most operators or short chains in a graph.", rich_help_panel=_AIM)
    ] = _USUAL_STEPS,
    floats: Annotated[bool, Option(help="Include floating-point operators.", rich_help_panel=_AIM)] = True,
    seconds: Annotated[
        float | None, Option(min=0.001, help="Start no graph after this long.", rich_help_panel=campaigns.CI)
    ] = None,
    known: campaigns.Known = None,
    keep: Annotated[
        Path | None, Option(metavar="DIR", help="Save every case, passing or not.", rich_help_panel=campaigns.CI)
    ] = None,
    junit: campaigns.Junit = None,
    as_json: campaigns.AsJson = False,
    outputs_only: Annotated[
        bool, Option("--outputs-only", help="Look inside a graph only if an output is wrong. It halves the runs.")
    ] = False,
    trials: Annotated[int, Option(min=0, help="How many smaller graphs to try for each failure.")] = 200,
    jobs: campaigns.Jobs = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run them on.")] = None,
    threads: campaigns.Threads = 1,
    fast_paths: shared.FastPaths = None,
    timeout: shared.Timeout = _USUAL_TIMEOUT,
) -> None:
    """Diff backends on seeded random graphs, and save a reduced case for each cause of failure."""
    deadline = time.time() + (seconds or math.inf)
    from tosa_core.cli.dataset import connect
    from tosa_core.errors import InputError
    from tosa_core.fuzzing.aim import Aim
    from tosa_core.fuzzing.campaign import Campaign, run_campaign
    from tosa_core.fuzzing.causes import KnownCauses
    from tosa_core.fuzzing.saved import save_case
    from tosa_core.fuzzing.steering import goals_within
    from tosa_core.fuzzing.summary import Summary, name_of
    from tosa_core.host.files import make_folder

    if keep and keep.resolve() == output.resolve():
        raise InputError("--keep and --output must be different folders, since both hold seed-N.tosa")
    shared.refuse_to_overwrite([junit], [known])
    tested = tuple(map(tuple, shared.compared(backends)))
    aim = Aim(
        tuple(profiles) if profiles else None,
        tuple(name for name in extensions if name.lower() != "none") if extensions else None,
        version,
        level,
        tuple(operators or ()),
        tuple(types or ()),
        tuple(names[0] for names in tested if accepted),
    )
    settings = tuple(shared.engine_options(fast_paths).fast_paths.items())
    causes = KnownCauses.read(known) if known else KnownCauses()
    campaign = Campaign(
        tested,
        timeout,
        max_steps,
        floats,
        trials,
        threads,
        size,
        settings,
        aim,
        causes,
        deadline,
        keeps=keep is not None,
        looks_inside=not outputs_only,
    )
    goals = [goal for goal in goals_within(aim, floats) if not aim.operators or goal.kind in aim.operators]
    running = {"backend": list(map(",".join, tested)), "fast-path": fast_paths, "threads": threads != 1 and threads}
    engine = _arguments(running | {"timeout": timeout != _USUAL_TIMEOUT and timeout})
    aimed = _arguments(
        {"profile": profiles, "extension": extensions, "version": version, "level": level != "none" and level}
        | {
            "operator": operators,
            "type": types,
            "accepted": accepted,
            "no-floats": not floats,
            "outputs-only": outputs_only,
        }
        | {"size": size != "small" and size, "max-steps": max_steps != _USUAL_STEPS and max_steps}
    )

    def on_outcome(outcome: Outcome, group: Group | None) -> None:
        file_name = f"{name_of(outcome.subject)}.tosa"
        if keep and outcome.kept:
            save_case(outcome.kept, make_folder(keep) / file_name)
        again = shlex.join(["tosa-core", "fuzz", *engine, *aimed, "--seed", str(outcome.subject), "--count", "1"])
        if group and not group.commands:
            group.commands = [again]
        if group and outcome.reproducer and outcome.is_first:
            saved = str(output / file_name)
            group.commands = [shlex.join(["tosa-core", "replay", saved, *engine]), again]
            group.report = outcome.reproducer.report
            _save(outcome.reproducer, group, output / file_name)
            group.saved = saved
            kinds = ", ".join(operator.kind for operator in outcome.reproducer.case.graph.operators)
            say(f"seed {outcome.subject}: {group.kind} on {group.backend}: {kinds}; saved as {group.saved}")
        if outcome.undefined:
            say(f"seed {outcome.subject}: skipped: {outcome.undefined}")

    total = count or (None if seconds else _USUAL_COUNT)
    with connect(scheduler) as client:
        outcomes = run_campaign(campaign, itertools.islice(itertools.count(seed), total), jobs, client)
        campaigns.follow("fuzz", outcomes, total, Summary(campaign, goals), on_outcome, junit, as_json)


def _arguments(options: Mapping[str, Any]) -> list[str]:
    """As a command line has them. A false value is left out, True is a flag, and a list repeats its option."""
    words = []
    for name, given in options.items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return words


def _save(reproducer: Reproducer, group: Group, path: Path) -> None:
    from tosa_core import formats
    from tosa_core.fuzzing.saved import save_case
    from tosa_core.graph.text import printable_lines
    from tosa_core.host.files import atomic_write, make_folder

    make_folder(path.parent)
    save_case(reproducer.case, path, reproducer.samples)
    formats.save(reproducer.case.graph, path.with_suffix(".mlir"))
    replay, again = group.commands
    lines = [f"Cause: {group.cause}", f"Repeat this case: {replay}", f"Make it anew: {again}", "", group.report, ""]
    with atomic_write(path.with_suffix(".txt")) as file:
        file.write(printable_lines("\n".join(lines)).encode())
