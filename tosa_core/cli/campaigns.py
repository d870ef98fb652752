"""What `fuzz` and `replay` share: their options for CI, their progress and their summary."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tosa_core import system
from tosa_core.cli.terminal import complain, duration, print_table, say
from tosa_core.errors import TosaError
from tosa_core.graph.text import some_of

if TYPE_CHECKING:
    from tosa_core.fuzzing.campaign import Outcome
    from tosa_core.fuzzing.summary import Group, Summary

CI = "CI"
_GRAPHS_A_LINE = 250  # of progress, where there is no terminal for a bar
_INTERRUPTED = 130

Known = Annotated[
    Path | None, Option(metavar="FILE", help="Causes that do not fail the run, one a line.", rich_help_panel=CI)
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write the results as JUnit XML.", rich_help_panel=CI)]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.", rich_help_panel=CI)]
Jobs = Annotated[int, Option("--jobs", "-j", min=1, help="How many graphs at a time.")]
Threads = Annotated[int, Option(min=1, help="For each graph.", rich_help_panel="Engine")]


def follow(
    name: str,
    outcomes: Generator[Outcome, None, None],
    total: int | None,
    summary: Summary,
    on_outcome: Callable[[Outcome, Group | None], None],
    junit: Path | None,
    as_json: bool,
) -> None:
    """Runs a campaign to its end, or until it is interrupted, and then reports and exits."""
    from tosa_core.cli.dataset import progress_bar
    from tosa_core.host.files import atomic_write, make_folder

    with contextlib.ExitStack() as stack:
        if junit:  # opened first, so that a bad path does not cost a night's run
            make_folder(junit.parent)
            junit_file = stack.enter_context(atomic_write(junit))
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout), progress_bar() as progress:
            task = progress.add_task("graphs", total=total)
            try:
                with system.termination_as_interrupt(), contextlib.closing(outcomes):
                    for outcome in outcomes:
                        on_outcome(outcome, summary.add(outcome))
                        done, failed = summary.counts["graphs"], summary.counts["failed"]
                        progress.update(task, advance=1, description=f"{failed} failed")
                        if progress.disable and done % _GRAPHS_A_LINE == 0:
                            print(f"{done:,} graphs, {failed:,} failed", flush=True)
            except KeyboardInterrupt:
                summary.interrupted = True
            except TosaError as error:  # such as a full disk, or a device that no longer starts
                if not summary.counts["graphs"]:
                    raise
                summary.error = str(error)
                complain(f"error: {error}")
        if junit:
            junit_file.write(summary.to_junit(f"tosa-core {name}"))
    if as_json:
        print(json.dumps(summary.to_dict()))
    else:
        _print_coverage(summary)
        _print_findings(summary)
    code = 2 if summary.counts["unreadable"] or summary.error else _INTERRUPTED if summary.interrupted else 0
    raise Exit(1 if summary.has_findings else code)


def _print_coverage(summary: Summary) -> None:
    if summary.goals and summary.covered:
        rows: dict[str, tuple[list[str], list[str], list[str]]] = {}
        for goal in sorted({*summary.goals, *summary.covered}, key=str):
            times, (types, attributes, missing) = summary.covered[goal], rows.setdefault(goal.kind, ([], [], []))
            cell = missing if not times else attributes if goal.attribute else types
            cell.append(f"{goal.detail} {times:,}" if times else goal.detail)
        print_table(
            ["operator", "times run, by type", "by attribute", "missing"],
            [
                (kind, ", ".join(types), ", ".join(attributes), some_of(missing).replace("'", ""))
                for kind, (types, attributes, missing) in rows.items()
                if types
            ],
        )
        say(f"Not run: {', '.join(kind for kind, (types, _, _) in rows.items() if not types) or 'none'}")
        met = len(summary.goals) - len(summary.missing)
        say(f"Covered {met:,} of {len(summary.goals):,} types and attribute values of operators")
    if summary.fast_paths:
        taken = sorted(summary.fast_paths.items())
        say(f"Graphs on each fast path: {', '.join(f'{name} {graphs:,}' for name, graphs in taken)}")
    for name, times in summary.ran.items():
        others = f", and refused {summary.refused[name]:,}, which ran on its fallback and are not counted as covered"
        say(f"{name} ran {times:,} operators{others if summary.refused[name] else ''}")


def _print_findings(summary: Summary) -> None:
    for group in summary.groups.values():
        say(f"{'Known' if group.known else 'Found'}: {group.cause}")
        say(f"  in {some_of(group.cases)}{f'; saved as {group.saved}' if group.saved else ''}")
        if group.commands and not (group.saved or group.known):
            say(f"  no case was saved; to try again: {group.commands[-1]}")
    for pattern in summary.unseen_known:
        say(f"Known, but not seen: {pattern}")
    counts = summary.counts
    others = "".join(f", {counts[name]:,} {name}" for name in ("known", "unreadable") if counts[name])
    ending = "; interrupted" if summary.interrupted else "; stopped by an error" if summary.error else ""
    totals = f"{counts['failed']:,} failed, {counts['skipped']:,} skipped{others}{ending}"
    say(f"{counts['graphs']:,} graph{'s' * (counts['graphs'] != 1)} in {duration(summary.seconds)}: {totals}")
    for name in summary.idle:
        say(f"{name} ran no operator, so it was not tested")
