"""Stores a deferred array that several operators read, in place of computing it again for each of them.

An array that is read twice has a name. Cutting there gives a loop the same few kernels on every trip. Cutting only at
the bound on steps would drift through the loop's body, and compute each of its variables many times over.
"""

from __future__ import annotations

import functools

from shoal.runtime.device.memory_pool import Storage
from shoal.stdlib.core.expressions import Expression, max_leaves
from shoal.stdlib.core.formulas import Formula, FormulaBuilder, Term

MAX_REPEATED_STEPS = 6  # that cost less to compute again than to store


def store_if_shared(storage: Storage) -> None:
    """Evaluates a long expression that has had a reader already, and has the deferred copies of it read the result."""
    context = storage.device._context
    with context.lock:
        part = storage.computation
        if type(part) is Expression and part.inlinings and len(part.formula.steps) > MAX_REPEATED_STEPS:
            storage.evaluate()
            for other in context.deferred.storages():
                if type(whole := other.computation) is Expression and _may_contain(whole, part):
                    _substitute(whole, part, storage)


def _may_contain(whole: Expression, part: Expression) -> bool:
    is_alike = whole.hooks == part.hooks and whole.layout.shape == part.layout.shape
    return is_alike and part.numbers.keys() <= whole.numbers.keys() and all(x in whole.leaves for x in part.leaves)


def _substitute(whole: Expression, part: Expression, stored: Storage) -> None:
    keys, leaves = [*whole.numbers], [*whole.leaves, (stored, part.layout)]
    places = tuple(map(leaves.index, part.leaves)), tuple(map(keys.index, part.numbers))
    if found := _without_part(whole.formula, part.formula, *places):
        formula, arrays, numbers = found
        if len(arrays) <= max_leaves(stored.device):
            stored.has_readers = True
            whole.formula, whole.leaves = formula, tuple([leaves[k] for k in arrays])
            whole.numbers = {keys[k]: whole.numbers[keys[k]] for k in numbers}


@functools.lru_cache(4096)
def _without_part(
    whole: Formula, part: Formula, arrays: tuple[int, ...], numbers: tuple[int, ...]
) -> tuple[Formula, list[int], list[int]] | None:
    """`whole`, with one more array in place of `part`, whose arguments have these indices. None if it has no such part.

    It comes with the old indices of the arrays and the numbers that are still needed, in their new order.
    """
    search = FormulaBuilder()
    search.inline(whole, range(whole.arrays), range(whole.numbers))
    replaced = search.inline(part, arrays, numbers)
    if replaced[1] >= len(whole.steps) - 1:
        return None
    builder = FormulaBuilder()
    kept: dict[str, list[int]] = {"array": [], "number": []}

    @functools.cache
    def copy(term: Term) -> Term:
        kind, index = ("array", whole.arrays) if term == replaced else term
        if kind == "step":
            function, operands, element = whole.steps[index]
            return builder.step(function, [*map(copy, operands)], element)
        kept[kind].append(index)
        return builder.array(len(kept[kind]) - 1) if kind == "array" else builder.number()

    copy(("step", len(whole.steps) - 1))
    return builder.finish(), kept["array"], kept["number"]
