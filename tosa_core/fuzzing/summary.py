"""What a campaign has found so far, as counts, JSON and JUnit XML."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tosa_core.fuzzing.campaign import Campaign, Outcome, Subject
from tosa_core.fuzzing.goals import Goal
from tosa_core.graph.text import printable, printable_lines


@dataclass
class Group:
    """The failures that have one cause."""

    cause: str
    kind: str
    backend: str
    known: bool
    report: str
    cases: list[str] = field(default_factory=list)
    saved: str | None = None  # the reduced case
    commands: list[str] = field(default_factory=list)  # that repeat it


class _Test(NamedTuple):
    name: str
    seconds: float
    tag: str = ""  # JUnit's, for a test that did not pass
    message: str = ""
    group: Group | None = None


def name_of(subject: Subject) -> str:
    return f"seed-{subject}" if isinstance(subject, int) else subject.as_posix()


class Summary:
    """`goals` are those that the campaign could cover."""

    def __init__(self, campaign: Campaign, goals: Sequence[Goal] = ()) -> None:
        self.goals, self._known, self._start = goals, campaign.known, time.perf_counter()
        self.groups: dict[str, Group] = {}
        self.covered: Counter[Goal] = Counter()
        self.ran = Counter({names[0]: 0 for names in campaign.backends})
        self.refused: Counter[str] = Counter()
        self.fast_paths: Counter[str] = Counter()
        self.counts = dict.fromkeys(("graphs", "failed", "known", "skipped", "unreadable"), 0)
        self.interrupted = False
        self.error: str | None = None  # that ended the campaign early
        self._tests: list[_Test] = []

    def add(self, outcome: Outcome) -> Group | None:
        """Returns the group of a failure."""
        self.covered.update(outcome.covered)
        self.refused.update(outcome.refused)
        self.ran.update(outcome.ran)
        self.fast_paths.update(outcome.fast_paths)
        test, counted = _Test(name_of(outcome.subject), outcome.seconds), None
        if failure := outcome.failure:
            report = outcome.reproducer.report if outcome.reproducer else failure.report
            known = self._known.matching(outcome.cause) is not None
            group = self.groups.setdefault(
                outcome.cause, Group(outcome.cause, failure.kind, failure.backend[0], known, report)
            )
            group.cases.append(test.name)
            counted, tag = ("known", "skipped") if known else ("failed", "failure")
            test = test._replace(tag=tag, message=f"{'known: ' * known}{group.cause}", group=group)
        elif outcome.undefined:
            counted, test = "skipped", test._replace(tag="skipped", message=outcome.undefined)
        elif outcome.unreadable:
            counted, test = "unreadable", test._replace(tag="error", message=outcome.unreadable)
        for name in filter(None, ("graphs", counted)):
            self.counts[name] += 1
        self._tests.append(test)
        return test.group

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def idle(self) -> list[str]:
        """The backends that ran no operator, though nothing failed."""
        return [name for name, count in self.ran.items() if not count and not self.groups and not self.interrupted]

    @property
    def missing(self) -> list[Goal]:
        return [goal for goal in self.goals if goal not in self.covered]

    @property
    def unseen_known(self) -> list[str]:
        """The lines of the known causes that nothing matched, whose faults may have been fixed."""
        matched = set(map(self._known.matching, self.groups))
        return [pattern for pattern in self._known.patterns if pattern not in matched]

    @property
    def has_findings(self) -> bool:
        return bool(self.counts["failed"] or (self.idle and not self.counts["unreadable"]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": not (self.has_findings or self.counts["unreadable"] or self.interrupted or self.error),
            **self.counts,
            "interrupted": self.interrupted,
            "error": self.error,
            "seconds": round(self.seconds, 3),
            "causes": list(map(asdict, self.groups.values())),
            "not_run": {test.name: test.message for test in self._tests if test.tag and not test.group},
            "unseen_known": self.unseen_known,
            "idle": self.idle,
            "ran": self.ran,
            "refused": self.refused,
            "fast_paths": self.fast_paths,
            "coverage": {
                "goals": len(self.goals),
                "covered": dict(sorted((str(goal), times) for goal, times in self.covered.items())),
                "missing": sorted(map(str, self.missing)),
            },
        }

    def to_junit(self, suite: str) -> bytes:
        """A test for each graph. One that fails for a known cause is skipped."""
        tests = self._tests + [_Test(f"{name} is tested", 0, "failure", "it ran no operator") for name in self.idle]
        tests += [_Test("it runs to its end", 0, "error", self.error)] if self.error else []
        tags = Counter(test.tag for test in tests)
        totals = {"tests": len(tests), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        attributes = {"name": suite, "time": f"{self.seconds:.3f}"} | {key: str(count) for key, count in totals.items()}
        root = ElementTree.Element("testsuites", attributes)
        parent = ElementTree.SubElement(root, "testsuite", attributes)
        classname = printable(f"{suite}.{'+'.join(self.ran)}")
        for name, seconds, tag, message, group in tests:
            test = ElementTree.SubElement(
                parent, "testcase", classname=classname, name=printable(name), time=f"{seconds:.3f}"
            )
            if tag:
                result = ElementTree.SubElement(test, tag, message=printable(message))
                if group and not group.known:
                    is_first = group.cases[0] == name
                    text = "\n".join([group.report, *group.commands]) if is_first else f"See {group.cases[0]}."
                    result.text = printable_lines(text)
        xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
        return xml
