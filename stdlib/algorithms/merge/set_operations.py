"""Operations on sorted multisets: each is a selection from the stable merge of its operands.

The r-th of some equal elements on one side is matched if the other side has at least r of them. Each thread walks 32
steps of the merge path, and records in `path` a bit mask of the side that each comes from, and one of those kept.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.language import global_id, popcount
from shoal.dsl.scalars import BOOL, I32, U32
from shoal.dsl.types import i32, u32
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.merge.kernels import PARTITION_WORDS, partition_merge, read_partition
from shoal.stdlib.algorithms.scan.flags import MaskFlags
from shoal.stdlib.algorithms.scan.select import Uncut, cut, select
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order, of_one_type, total_length
from shoal.stdlib.collectives.merge_path import merge_path_search, partition_point
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, OutLike, Readable, T, Writable
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Ordering
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import View, element_of

_ONLY_A, _MATCHED_A, _ONLY_B = 1, 2, 4  # what an operation keeps
_STEPS = 32
_A_START, _FROM_B, _KEPT = range(3)  # a thread's words of `path`
_WORDS = 3
_PARTITION_STEPS = 128 * _STEPS  # steps in each partition of the merge, which narrows each thread's search


class _Merged(View):
    """The merge of `a` and `b`, read through the recorded path."""

    _is_aligned_with_sources = False

    def _at(self, *index: int) -> Any:
        a, b, path = self._sources
        words, step = (index[0] >> 5) * _WORDS, index[0] & 31
        from_b = path[words + _FROM_B]
        i = i32(path[words + _A_START]) + step - popcount(from_b & (u32(1) << step) - 1)
        return b[index[0] - i] if from_b >> step & 1 else a[i]


class _Kept(View):
    """Whether each element of the merge belongs to the result."""

    _is_aligned_with_sources = False

    def _at(self, *index: int) -> Any:
        return self._sources[0][(index[0] >> 5) * _WORDS + _KEPT] >> (index[0] & 31) & 1 != 0


def _run_start(x: Readable[T], stop: int, element: T, order: Ordering) -> int:
    """Galloping search for the start of the elements just before `stop` that equal `element`."""
    if stop == 0 or order.precedes(x[stop - 1], element):
        return stop
    reach = 1  # most runs are short, so look near by first
    while reach < stop - reach and not order.precedes(x[stop - 2 * reach], element):
        reach *= 2
    return partition_point(max(stop - reach - reach, 0), stop - reach, lambda i: order.precedes(x[i], element))


def _start_of(
    a: Readable[T], b: Readable[T], partitions: Writable[int], first: int, order: Ordering
) -> tuple[int, int]:
    i, j, start, steps, from_a = read_partition(
        partitions, first // _PARTITION_STEPS, len(partitions) // PARTITION_WORDS
    )
    return merge_path_search(
        i, i + from_a, j, j + (steps - from_a), first - start, lambda j, i: order.precedes(b[j], a[i])
    )


@kernel
def _walk_merge_path(
    a: Readable[T], b: Readable[T], partitions: Writable[int], path: Writable[int], keeps: i32, order: Ordering
) -> None:
    """Neighbouring threads read different lines, so the next element of each side is held rather than read again."""
    first, words = global_id() * _STEPS, global_id() * _WORDS
    i, j = _start_of(a, b, partitions, first, order)
    path[words + _A_START] = u32(i)
    next_a = a[i] if i < len(a) else b[j]
    next_b = b[j] if j < len(b) else next_a

    def is_b_next(i: int, j: int, next_a: T, next_b: T) -> bool:
        return j < len(b) and (i >= len(a) or order.precedes(next_b, next_a))

    previous = next_b if is_b_next(i, j, next_a, next_b) else next_a
    a_run, b_run = _run_start(a, i, previous, order), _run_start(b, j, previous, order)
    from_b, kept = u32(0), u32(0)
    for step in range(min(_STEPS, len(a) + len(b) - first)):
        takes_b = is_b_next(i, j, next_a, next_b)
        element = next_b if takes_b else next_a
        if order.precedes(previous, element):
            a_run, b_run = i, j
        if takes_b:
            kind = 0 if j - b_run < i - a_run else _ONLY_B
            j += 1
            next_b = b[j] if j < len(b) else next_b
        else:
            partner = j + (i - a_run)
            is_matched = partner < len(b) and not order.precedes(element, next_b if partner == j else b[partner])
            kind = _MATCHED_A if is_matched else _ONLY_A
            i += 1
            next_a = a[i] if i < len(a) else next_a
        from_b |= u32(takes_b) << step
        kept |= u32(kind & keeps != 0) << step
        previous = element
    path[words + _FROM_B], path[words + _KEPT] = from_b, kept


@cached_call
def _set_operation(
    a: ArrayLike,
    b: ArrayLike,
    keeps: int,
    key: Function | None,
    less: Operator | None,
    descending: bool,
    out: OutLike | None,
    count_out: OutLike | None,
) -> Uncut:
    order = make_order(key, less, descending)
    a, b = together((a, b))
    call = LibraryCall({"a": a, "b": b}, (out, count_out), (order.key, order.less))
    n = total_length(call.inputs[0], call.inputs[1], "a", "b")
    first, second = of_one_type(call.inputs[0], call.inputs[1], "a", "b")
    checked_order(call, element_of(first), "a", order)
    threads = ceil_div(n, _STEPS)
    partition_count = ceil_div(n, _PARTITION_STEPS)
    words = empty(partition_count * PARTITION_WORDS + threads * _WORDS, U32, device=call.device)  # one buffer to bind
    partitions, path = words[: partition_count * PARTITION_WORDS].view(I32), words[partition_count * PARTITION_WORDS :]
    partition_merge[partition_count](first, second, partitions, _PARTITION_STEPS, order)
    _walk_merge_path[threads](first, second, partitions, path, keeps, order)
    return select(
        call,
        _Merged((first, second, path), (n,), element_of(first)),
        MaskFlags(_Kept((path,), (n,), BOOL)),
        out,
        count_out,
    )


@library_call
def set_union(
    a: ArrayLike,
    b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> Any:
    """Of m equal elements in sorted `a` and n in sorted `b`: all m, and the last n - m of `b`'s."""
    return cut(*_set_operation(a, b, _ONLY_A | _MATCHED_A | _ONLY_B, key, less, descending, out, count_out))


@library_call
def set_intersection(
    a: ArrayLike,
    b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> Any:
    """Of m equal elements in sorted `a` and n in sorted `b`: the first min(m, n) of `a`'s."""
    return cut(*_set_operation(a, b, _MATCHED_A, key, less, descending, out, count_out))


@library_call
def set_difference(
    a: ArrayLike,
    b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> Any:
    """Of m equal elements in sorted `a` and n in sorted `b`: the last m - n of `a`'s."""
    return cut(*_set_operation(a, b, _ONLY_A, key, less, descending, out, count_out))


@library_call
def set_symmetric_difference(
    a: ArrayLike,
    b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> Any:
    """Of m equal elements in sorted `a` and n in sorted `b`: the last m - n of `a`'s, or the last n - m of `b`'s."""
    return cut(*_set_operation(a, b, _ONLY_A | _ONLY_B, key, less, descending, out, count_out))
