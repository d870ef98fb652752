"""A random graph in the making, with the random values that go into it."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tosa_core.fuzzing.aim import Aim, is_integer
from tosa_core.fuzzing.goals import Goal
from tosa_core.fuzzing.sizes import SMALL, SizeClass
from tosa_core.fuzzing.values import Values
from tosa_core.graph import Operator, Shape, Tensor
from tosa_core.graph.dtypes import Array, DType
from tosa_core.ops import DEFINITIONS
from tosa_core.ops.arguments import new_tensor
from tosa_core.ops.builder import Builder
from tosa_core.ops.type_support import SCALED_PREFIX, type_label

BLOCK = 32  # values that share a scale


class Size(NamedTuple):
    """Of an integer tensor's values. The bound keeps REQUIREs from failing; the usual size keeps results lively."""

    bound: int
    usual: float


class Unsuitable(Exception):
    """The step does not suit this tensor; another is tried."""


class Refused(Unsuitable):
    def __init__(self, operator: Operator) -> None:
        self.operator = operator


class AimedBuilder(Builder):
    """Raises `Refused` in place of adding an operator that is outside the aim."""

    def __init__(self, aim: Aim) -> None:
        super().__init__()
        self._aim, self.operators = aim, self._graph.operators

    def _add(
        self, kind: str, inputs: list[Tensor], outputs: list[Tensor], attributes: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        results = super()._add(kind, inputs, outputs, attributes)
        if any(each.block_size and (not each.shape or each.shape[-1] % BLOCK) for each in results):
            self._graph.operators.pop()
            raise Unsuitable
        if not self._aim.allows(self._graph.operators[-1]):
            raise Refused(self._graph.operators.pop())
        return results


class Draft:
    def __init__(self, seed: int, floats: bool, size_class: SizeClass, aim: Aim) -> None:
        self.random, self._values = random.Random(seed), Values(abs(seed))
        self._rare = random.Random(f"rare {seed}")
        self.aim, self.b = aim, AimedBuilder(aim)
        self.goal: Goal | None = None  # while a step is led towards one
        self.floats, self.size_class = floats, size_class
        self.pool: list[Tensor] = []  # what later steps may read
        self.inputs: dict[str, Array] = {}
        self.in_subgraph = False
        self._free: dict[Tensor, float] = {}  # the inputs that other samples may change, with the spread of each
        self._sizes: dict[Tensor, Size] = {}
        self._floors: dict[Tensor, int] = {}  # the zero points of rectified tensors
        self._special_floats = self.chance(0.25)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def rarely(self, probability: float) -> bool:
        """For unusual forms in small graphs. It has its own random numbers, so the rest of a graph stays as it is."""
        return self.size_class is SMALL and self._rare.random() < probability

    def wanted(self, kind: str, attribute: str, otherwise: Any) -> Any:
        """The value that the goal asks of this attribute, if it does."""
        return (
            self.goal.value if self.goal and (self.goal.kind, self.goal.attribute) == (kind, attribute) else otherwise
        )

    def wanted_types(self, kind: str, x: Tensor) -> tuple[str, ...] | None:
        goal = self.goal
        return goal.types if goal and goal.kind == kind and goal.types[:1] == (type_label(x),) else None

    def weighted_type(self, weights: Mapping[str, float]) -> str | None:
        """A type for a graph to start from, if the aim has any of these."""
        fit = [
            label
            for label in weights
            if (self.floats or is_integer(label)) and self.aim.may_have(Goal("REVERSE", (label,)))
        ]
        return self.random.choices(fit, [weights[label] for label in fit])[0] if fit else None

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def channels(self) -> int:
        return int(self.pick(*self.size_class.channels))

    def afford(self, weights: Shape, uses: int) -> None:
        """Gives up a step whose weights, each multiplied so many times, would take too long."""
        if math.prod(weights) > min(self.size_class.most_weights, self.size_class.most_work // uses):
            raise Unsuitable

    def axis(self, x: Tensor) -> int:
        return self.random.randrange(len(x.shape))

    def nan_mode(self) -> str:
        return str(self.pick("PROPAGATE", "IGNORE"))

    def zero_point(self, dtype: DType) -> Tensor | int:
        if dtype is not DType.INT8:
            return 0
        value = self.pick(0, -128, 127, self.between(-128, 127), self.between(-8, 8))
        return self.supply(np.array([value], np.int8), dtype, 0.05)

    def zero_point_of(self, x: Tensor) -> Tensor | int:
        return self._floors[x] if x in self._floors else self.zero_point(x.dtype)

    def rectified(self, x: Tensor) -> Tensor:
        """An int8 tensor as a ReLU or a softmax leaves it: never below its zero point, and often at it."""
        floor = self.pick(-128, -128, self.between(-128, 100))
        entries = self.values(DType.INT8, (256,), floor, 127)
        entries[self.random.sample(range(256), self.pick(64, 200, 240, 254))] = floor
        result: Tensor = self.b.table(x, entries)
        self._floors[result] = floor
        return result

    def size(self, x: Tensor) -> Size:
        whole = -x.dtype.limits[0] if x.dtype.is_integer else 1
        return self._sizes.get(x, Size(whole, whole / 2))

    def sized(self, x: Tensor, bound: float, usual: float | None = None) -> Tensor:
        if x.dtype.is_integer:
            self._sizes[x] = Size(min(math.ceil(bound), -x.dtype.limits[0]), max(usual or bound / 2, 1))
        return x

    def fitting(self, x: Tensor, bound: float, usual: float | None = None) -> Tensor:
        """As `sized`, for a result whose overflow would fail a REQUIRE."""
        if x.dtype.is_integer and bound > x.dtype.limits[1]:
            raise Unsuitable
        return self.sized(x, bound, usual)

    def types(self, kind: str, x: Tensor) -> list[str]:
        """A legal combination of types for the operator, with `x` as its first operand."""
        if wanted := self.wanted_types(kind, x):
            return list(wanted)
        rows = [row.choices for row in DEFINITIONS[kind].rows if x.dtype.label in row.choices[0]]
        if not rows:
            raise Unsuitable
        row = rows[0] if self.chance(0.7) and kind != "CAST" else self.random.choice(rows)
        return [
            x.dtype.label,
            *(self.pick(*(each for each in choice if each.isalnum()), choice[0]) for choice in row[1:]),
        ]

    def values(self, dtype: DType, shape: Shape, low: int | None = None, high: int | None = None) -> Array:
        """Random values, with the extremes, ties and zeros mixed in. Floats with a `low` are finite, and no more."""
        if dtype is DType.BOOL:
            return self._values.bools(shape)
        if dtype.is_float:
            return self._values.floats(dtype, shape, self._special_floats and low is None)
        least, most = dtype.limits
        return self._values.integers(dtype, shape, least if low is None else low, most if high is None else high)

    def supply(self, data: Array, dtype: DType, input_chance: float = 0.4) -> Tensor:
        """These values, as a constant or as a new input."""
        if self.in_subgraph or not self.chance(input_chance):
            tensor = self.b.constant(data, dtype)
        else:
            tensor = self.b.input(f"input{len(self.inputs)}", dtype, data.shape)
            self.inputs[tensor.name] = data
        return self.sized(tensor, max(-int(data.min()), int(data.max()))) if dtype.is_integer else tensor

    def fresh(self, element: DType | str, shape: Shape, input_chance: float = 0.4, spread: float = 1) -> Tensor:
        """A constant or an input on whose values nothing relies but their size. `spread` scales floats."""
        if str(element).startswith(SCALED_PREFIX):
            return self.b.cast(self.fresh(DType.FP32, shape, input_chance, spread), element)
        dtype = new_tensor("", element, ()).dtype
        if dtype.is_float:
            data = self._values.floats(dtype, shape, self._special_floats, spread)
        elif dtype.is_integer and dtype.bits > 16 and not self.chance(0.15):
            bound = self.pick(10, 1000, 1 << 15, 1 << 24)
            data = self.values(dtype, shape, -bound, bound)
        else:
            data = self.values(dtype, shape)
        tensor = self.supply(data, dtype, input_chance)
        if tensor.data is None:
            self._free[tensor] = spread
        return tensor

    def sample(self, inputs: list[Tensor], with_nan: bool) -> dict[str, Array]:
        """Other values for these inputs, on which no REQUIRE should fail either."""
        sample = {tensor.name: self.inputs[tensor.name] for tensor in inputs}
        for tensor in (each for each in inputs if each in self._free):
            dtype, first = tensor.dtype, sample[tensor.name]
            if dtype.is_float:
                data = self._values.floats(dtype, tensor.shape, False, self._free[tensor])
                sample[tensor.name], with_nan = self._values.with_nan(data) if with_nan else data, False
            else:
                sample[tensor.name] = self.values(dtype, tensor.shape, int(first.min()), int(first.max()))
        return sample

    def earlier(self, suits: Callable[[Tensor], bool]) -> Tensor | None:
        candidates = [tensor for tensor in self.pool if suits(tensor)]
        return self.random.choice(candidates) if candidates and self.chance(0.7) else None

    def broadcast_shape(self, x: Tensor) -> Shape:
        return x.shape if self.chance(0.3) else tuple(self.pick(side, 1) for side in x.shape)

    def partner(self, x: Tensor) -> Tensor:
        """A tensor of the same type that broadcasts to `x`; by preference an earlier one, to give it several uses."""

        def suits(other: Tensor) -> bool:
            alike = other.dtype is x.dtype and len(other.shape) == len(x.shape) and (other is not x or self.chance(0.2))
            return alike and all(a in (b, 1) for a, b in zip(other.shape, x.shape, strict=True))

        return self.earlier(suits) or self.fresh(x.dtype, self.broadcast_shape(x))

    def reshaped(self, x: Tensor, rank: int) -> Tensor:
        """The elements of `x` in a random shape of this rank."""
        shape, left = [1] * rank, math.prod(x.shape)
        for factor in (2, 3, 5, 7):
            while left % factor == 0:
                shape[self.random.randrange(rank)] *= factor
                left //= factor
        shape[self.random.randrange(rank)] *= left
        return self.sized(self.b.reshape(x, shape), *self.size(x))

    def ranked(self, x: Tensor, rank: int) -> Tensor:
        return x if len(x.shape) == rank else self.reshaped(x, rank)
