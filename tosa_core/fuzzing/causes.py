"""Names the cause of a failure, so that failures can be grouped, and known ones set aside."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from tosa_core.diffing.case import Case
from tosa_core.errors import FormatError
from tosa_core.fuzzing.messages import UNEXPLAINED
from tosa_core.fuzzing.reduction import Reproducer
from tosa_core.fuzzing.shrinking import special_values, unusual_attributes
from tosa_core.fuzzing.trials import Failure
from tosa_core.graph import Operator
from tosa_core.graph.text import printable

# A backend that mixes up its outputs' buffers gives a wrong result in one graph and crashes in the next.
_NEEDS_OUTPUTS = "fails: only when another tensor is also an output"


def stated_cause(failure: Failure) -> str | None:
    """The cause, if the diff or the backend's own message gives it, so that no reduction is needed to learn it."""
    if failure.needs_outputs:
        return f"{failure.backend[0]}: {_NEEDS_OUTPUTS}"
    if failure.kind != "error" or failure.signature.startswith(UNEXPLAINED):
        return None
    return printable(f"{failure.backend[0]}: error: {failure.signature}")


def cause_of(reproducer: Reproducer) -> str:
    """Without a message, it is what the reduced graph could not do without."""
    failure = reproducer.failure
    if stated := stated_cause(failure):
        return stated
    if reproducer.repeats is False:
        needs = "intermittent"
    elif reproducer.mode == "state":
        needs = "variables, from one call to the next"
    elif reproducer.unused:
        needs = "only when a result is unused"
    elif reproducer.exposed:
        return f"{failure.backend[0]}: {_NEEDS_OUTPUTS}"
    elif reproducer.samples:
        needs = f"{failure.signature * (failure.kind == 'wrong')} only after other inputs".strip()
    else:
        needs = _contents(reproducer.case)
    message = f" ({failure.signature.removeprefix(UNEXPLAINED)})" if failure.kind == "error" else ""
    return printable(f"{failure.backend[0]}: {failure.kind}: {needs}{message}")


def _contents(case: Case) -> str:
    operators = list(case.graph.all_operators())
    has_floats = any(tensor.dtype.is_float for operator in operators for tensor in operator.inputs)
    values = "NaN or infinity" if special_values(case) else "floats" if has_floats else "integers"
    return f"{' + '.join(sorted(set(map(_form, operators))))} on {values}"


def _form(operator: Operator) -> str:
    values = ((name, operator.attributes[name]) for name in unusual_attributes(operator))
    return " ".join([operator.kind, *(value if isinstance(value, str) else name for name, value in values)])


class KnownCauses(NamedTuple):
    """A line for each cause, in which `*` stands for any text. A `#` between spaces starts a comment."""

    patterns: tuple[str, ...] = ()

    @staticmethod
    def read(path: Path) -> KnownCauses:
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise FormatError(f"cannot read the known causes in {str(path)!r}: {error}") from error
        return KnownCauses(tuple(filter(None, (re.sub(r"^\s*#.*|\s#(\s.*)?$", "", line).strip() for line in lines))))

    def matching(self, cause: str) -> str | None:
        return next((each for each in self.patterns if re.fullmatch(re.escape(each).replace(r"\*", ".*"), cause)), None)
