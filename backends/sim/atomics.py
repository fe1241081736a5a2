"""Read-modify-write atomics for many lanes at once, with the results that taking them in lane order would give."""

from typing import Any

import numpy as np

from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.scalars import kind_of

_UFUNCS: dict[str, Any] = {
    "atomic_add": np.add,
    "atomic_min": np.minimum,
    "atomic_max": np.maximum,
    "atomic_and": np.bitwise_and,
    "atomic_or": np.bitwise_or,
    "atomic_xor": np.bitwise_xor,
}
_CAS_ROUNDS = 4  # a round finds one successful swap for each element; longer chains are quicker one lane at a time


def apply_atomic(kind: str, memory: Values, elements: Values, args: list[Values], count: int, is_read: bool) -> Values:
    """Updates `memory[elements]` for `count` lanes. Gives their old values, or maybe None if not `is_read`."""
    elements, *args = (value if value.ndim else value.repeat(count) for value in (elements, *args))
    if kind in _UFUNCS and not is_read:
        _UFUNCS[kind].at(memory, elements, args[0])
        return None

    # Sorted, the lanes that share an element form a run.
    keys = elements.astype(np.uint16) if len(memory) <= 1 << 16 else elements  # NumPy radix-sorts short keys
    order = keys.argsort(kind="stable")
    elements, args = elements[order], [arg[order] for arg in args]
    is_edge = np.ones(count + 1, bool)
    is_edge[1:-1] = elements[1:] != elements[:-1]
    edges = is_edge.nonzero()[0]
    starts, stops = edges[:-1], edges[1:]
    touched = elements[starts]
    initial = memory[touched]

    if kind == "atomic_exchange":
        after = args[0]
    elif kind == "atomic_cas":
        bits = f"u{memory.itemsize}"
        after = _swapped(initial.view(bits), args[0].view(bits), args[1].view(bits), starts, stops).view(memory.dtype)
    else:
        after = _accumulated(_UFUNCS[kind], initial, args[0], starts, stops)
    memory[touched] = after[stops - 1]
    before = np.empty_like(after)
    before[1:] = after[:-1]
    before[starts] = initial
    old = np.empty_like(after)
    old[order] = before
    return old


def _accumulated(ufunc: Any, initial: Values, values: Values, starts: Values, stops: Values) -> Values:
    """What each lane leaves in its element."""
    if len(starts) == len(values):
        return ufunc(initial, values)
    lengths = stops - starts
    if ufunc is np.add and kind_of(values.dtype) != "f":
        sums = values.cumsum(dtype=values.dtype)
        return sums + (initial - sums[starts] + values[starts]).repeat(lengths)
    # Runs of like length are the rows of a matrix, since float addition has to go strictly from left to right.
    after = np.empty_like(values)
    while longest := int(lengths.max()):
        runs = (lengths > longest // 4).nonzero()[0]
        positions = starts[runs, None] + np.arange(longest)
        rows = values.take(positions, mode="clip")
        rows[:, 0] = ufunc(initial[runs], rows[:, 0])
        inside = positions < stops[runs, None]
        after[positions[inside]] = ufunc.accumulate(rows, axis=1, dtype=values.dtype)[inside]
        lengths[runs] = 0
    return after


def _swapped(initial: Values, expected: Values, new: Values, starts: Values, stops: Values) -> Values:
    """What each lane's compare-and-swap leaves in its element."""
    lengths, count = stops - starts, len(new)
    after = initial.repeat(lengths)
    positions = np.arange(count)
    undecided = expected != new
    for _ in range(_CAS_ROUNDS):
        swaps = undecided & (expected == after)
        if not np.count_nonzero(swaps):
            return after
        winner = np.minimum.reduceat(np.where(swaps, positions, count), starts).repeat(lengths)
        after = np.where(positions >= winner, new.take(winner, mode="clip"), after)
        undecided &= positions > winner
    for run in np.logical_or.reduceat(undecided & (expected == after), starts).nonzero()[0]:
        first = starts[run] + undecided[starts[run] : stops[run]].argmax()
        current = after[first]
        for position in range(first, stops[run]):
            if expected[position] == current:
                current = new[position]
            after[position] = current
    return after
