"""Which operators a random graph may have, and which it must."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

from tosa_core import validation
from tosa_core.diffing.runner import refusal_under_test
from tosa_core.errors import InputError
from tosa_core.fuzzing.goals import Goal, all_goals
from tosa_core.graph import Operator
from tosa_core.graph.dtypes import DType
from tosa_core.ops import DEFINITIONS
from tosa_core.ops.type_support import PRO_INT, SCALED_PREFIX, Needs, type_label
from tosa_core.passes.block_scaled import split_block_scaled
from tosa_core.runtime import registry
from tosa_core.validation.implementation import Implementation

# The types that come with a type, as its sums, indices and conditions, or because nothing else can be made of it.
_COMPANIONS = {"int4": ("int8",), "int16": ("int48",)}
_OF_ANY_TYPE, _OF_NARROW_FLOATS = ("bool", "int32"), ("fp16", "fp32", "fp8ue8m0")


@dataclass(frozen=True)
class Aim:
    """`profiles` and `extensions` allow all unless given. Naming either means TOSA 1.0, unless 1.1 is asked for."""

    profiles: tuple[str, ...] | None = None
    extensions: tuple[str, ...] | None = None
    version: str | None = None
    level: str = "none"
    operators: tuple[str, ...] = ()  # each graph has one of these
    types: tuple[str, ...] = ()
    accepted_by: tuple[str, ...] = ()  # backends, none of which may refuse an operator

    def __post_init__(self) -> None:
        for name in ("profiles", "extensions", "operators", "types", "accepted_by"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        object.__setattr__(self, "operators", tuple(map(str.upper, self.operators)))
        object.__setattr__(self, "types", tuple(map(str.lower, self.types)))
        if self.operators:
            _require_known("operator", self.operators, {goal.kind for goal in all_goals()})
        if self.types:
            labels = {dtype.label for dtype in DType}
            _require_known("type", self.types, {each for goal in all_goals() for each in goal.types} & labels)

    @functools.cached_property
    def implementation(self) -> Implementation:
        named = validation.extensions_named(self.extensions or ())
        needs_draft = Needs.of([name.removeprefix("EXT-").lower() for name in named]).draft
        is_open = self.profiles is None and self.extensions is None
        version = self.version or ("1.1" if is_open or needs_draft else "1.0")
        return Implementation(self.profiles, self.extensions, version, self.level)

    @functools.cached_property
    def is_open(self) -> bool:
        """Whether it allows every operator."""
        return self == Aim(operators=self.operators)

    def allows(self, operator: Operator) -> bool:
        if self.is_open:
            return True
        if self.types and not all(
            self.has_type(type_label(each)) for each in (*operator.inputs[:1], *operator.outputs)
        ):
            return False
        if self.implementation.refusal(operator):
            return False
        if not self.accepted_by or operator.kind == "VARIABLE_WRITE":
            return True
        if operator.kind == "VARIABLE_READ":  # a backend gets the variable as an input, which a diff copies
            operator = operator.derived("IDENTITY", [replace(operator.outputs[0])], operator.outputs)
        parts = split_block_scaled(validation.graph_of(operator)).operators
        backends = map(registry.find_backend, self.accepted_by)
        return not any(refusal_under_test(backend, part) for backend in backends for part in parts)

    def has_type(self, label: str) -> bool:
        return not self.types or label.removeprefix(SCALED_PREFIX) in self._all_types

    def may_have(self, goal: Goal) -> bool:
        """By the operator's types alone. Its attributes and a backend may still rule it out."""
        if self.is_open or goal.attribute:
            return True
        if self.types and goal.types and not self._wants(goal.types):
            return False
        return any(map(self.implementation.meets, DEFINITIONS[goal.kind].support(goal.types)))

    def _wants(self, labels: tuple[str, ...]) -> bool:
        first = labels[0].removeprefix(SCALED_PREFIX)
        return first in self.types or ("int4" in self.types and "int4" in labels)

    @functools.cached_property
    def _all_types(self) -> set[str]:
        found = {*self.types, *_OF_ANY_TYPE}
        for label in self.types:
            is_narrow = DType[label.upper()].bits <= 8 and not is_integer(label)
            found.update(_OF_NARROW_FLOATS if is_narrow else _COMPANIONS.get(label, ()))
        return found


def is_integer(*labels: str) -> bool:
    """Whether no float is among these types. Bool counts as an integer, and other entries of a type row as nothing."""
    return PRO_INT in Needs.of((), labels).profiles


def _require_known(what: str, names: tuple[str, ...], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"random graphs have no {what} {name!r}; choose from {', '.join(sorted(known))}")
