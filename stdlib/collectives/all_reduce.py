"""Kernel code: all-reduce within a partition, which is a power of two of neighbouring threads in a group.

It is the tiled partition of CUDA's cooperative groups, and may be smaller or larger than a subgroup.
"""

from __future__ import annotations

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, group_threads, local_index, static, type_of
from shoal.dsl.language import barrier, group_id, shared
from shoal.stdlib.core.element_ops import tree_reduce
from shoal.stdlib.core.hints import T
from shoal.stdlib.core.integers import powers_of_two
from shoal.stdlib.core.operator_traits import Operator


def partition_and_rank(size: int) -> tuple[int, int]:
    """The thread's partition, counted through all groups, and its rank in it."""
    return assume(group_id() * (group_threads() // size) + local_index() // size, low=0), local_index() % size


def shuffle_width(size: int) -> int:
    """How many of a partition's threads are in one subgroup."""
    return 1 if size == 1 else static(int, min(size, lanes.size()))


def butterfly_all_reduce(value: T, op: Operator, stride: int, width: int) -> T:
    """Reduces over the lanes that are multiples of `stride` apart within `width`. Each gets the result."""
    for distance in static(powers_of_two, width, stride):
        value = op(value, lanes.shuffle_xor(value, distance))
    return value


def _shared_rounds(width: int, size: int) -> tuple[tuple[int, int], ...]:
    """For each round through shared memory: the threads that already agree, and how many such sets it combines."""
    if width >= size:
        return ()
    count = size // width if size <= 16 * width else 8
    return ((width, count), *_shared_rounds(width * count, size))


def all_reduce(value: T, op: Operator, size: int, stride: int = 1) -> T:
    """Reduces over a partition by a commutative `op`. Each `stride` neighbours hold one value, which counts once."""
    value = butterfly_all_reduce(value, op, stride, shuffle_width(size))
    for agreeing, count in static(_shared_rounds, shuffle_width(size), size):
        partials = shared(type_of(value), group_threads() // agreeing)
        if local_index() % agreeing == 0:
            partials[local_index() // agreeing] = value
        barrier()
        first = local_index() // (agreeing * count) * count
        value = tree_reduce(op, tuple(partials[first + k] for k in range(count)))
    return value
