"""Formulas: straight-line programs of elementwise functions, which a kernel inlines as one function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from shoal.dsl.language import opaque
from shoal.dsl.types import ValueType, leaves
from shoal.stdlib.core.element_ops import cast

Term: TypeAlias = tuple[Literal["array", "number", "step"], int]  # an argument of the formula, or an earlier result


class Step(NamedTuple):
    function: Callable[..., object]
    operands: tuple[Term, ...]
    element: ValueType  # of its result


class Formula:
    """A function of `arrays` elements and then `numbers` numbers, whose value is that of its last step.

    Each step's result has its own type. A float then passes an optimisation barrier, so that no driver contracts or
    reassociates across steps: however an expression is cut into kernels, its result has the same bits.
    """

    def __init__(self, steps: tuple[Step, ...], arrays: int, numbers: int) -> None:
        self.steps, self.arrays, self.numbers, self.element = steps, arrays, numbers, steps[-1].element
        first = {"array": 0, "number": arrays, "step": arrays + numbers}
        self._program = tuple(
            (function, element, _has_floats(element), tuple(first[kind] + index for kind, index in operands))
            for function, operands, element in steps
        )

    def __call__(self, *arguments: object) -> object:
        """Kernel code: the formula's value for these elements and numbers."""
        results: Any = ()  # apart from the arguments, since reassigning those would give Python's numbers a type
        for function, element, has_floats, operands in self._program:
            result = cast(function(*[(*arguments, *results)[k] for k in operands]), element)
            results = (*results, opaque(result) if has_floats else result)
        return results[-1]


def _has_floats(element: ValueType) -> bool:
    return any(scalar.is_float for scalar, _ in leaves(element))


_interned = functools.lru_cache(4096)(Formula)


class FormulaBuilder:
    """Joins formulas into one. A step that is there already is shared (common subexpression elimination)."""

    def __init__(self) -> None:
        self._steps: dict[Step, int] = {}
        self._arrays = self._numbers = 0

    def array(self, index: int) -> Term:
        self._arrays = max(self._arrays, index + 1)
        return "array", index

    def number(self, index: int | None = None) -> Term:
        """By default, the next."""
        index = self._numbers if index is None else index
        self._numbers = max(self._numbers, index + 1)
        return "number", index

    def step(self, function: Callable[..., object], operands: Sequence[Term], element: ValueType) -> Term:
        return "step", self._steps.setdefault(Step(function, tuple(operands), element), len(self._steps))

    def inline(self, formula: Formula, arrays: Sequence[int], numbers: Sequence[int]) -> Term:
        """The value of another formula, on the arrays and the numbers with these indices."""
        terms = {"array": [*map(self.array, arrays)], "number": [*map(self.number, numbers)]}
        results = terms["step"] = []
        for function, operands, element in formula.steps:
            results.append(self.step(function, [terms[kind][index] for kind, index in operands], element))
        return results[-1]

    def finish(self) -> Formula:
        return _interned(tuple(self._steps), self._arrays, self._numbers)
