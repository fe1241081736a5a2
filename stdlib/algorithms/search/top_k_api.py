"""`top_k`: a radix select and a sort of what it finds, or a full sort where that is quicker."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType
from shoal.stdlib.algorithms.search.radix_select import radix_select
from shoal.stdlib.algorithms.sort.dispatch import SortDispatch
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order, pair_of, resolve_axis
from shoal.stdlib.algorithms.sort_common.columns import (
    IndexInRow,
    RowOutput,
    gather_into,
    positions,
    rows_along,
    stored,
)
from shoal.stdlib.algorithms.sort_common.policies import TOP_K
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Order, has_complex
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.core.views import Input, Map, Take, View, element_of

_SORTED_SHARE = 8  # taking more than one element in this many, it is quicker to sort them all


class _Leading(View):
    """The first `k` of each row."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, length: int, k: int) -> None:
        super().__init__((source,), (len(source) // length * k,), element_of(source))
        self._length, self._k = np.int32(length), np.int32(k)

    def _at(self, *index: int) -> Any:
        return self._sources[0][index[0] // self._k * self._length + index[0] % self._k]


@cached_call
def top_k(
    x: ArrayLike,
    k: int,
    *,
    largest: bool = True,
    axis: int | None = -1,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool | None = None,
    out: OutLike | None = None,
) -> tuple[Any, Any]:
    """The `k` largest or smallest elements along `axis` and their indices: best first, and ties by lower index.

    `descending` is another name for `largest`. `out` is a pair.
    """
    call = LibraryCall({"x": x}, out, (key, less))
    order = make_order(key, less, bool(largest) if descending is None else descending)
    source, axis = resolve_axis(call.inputs[0], axis)
    k, length, element = checked_length(k, "k"), source.shape[axis], element_of(source)
    if k > length:
        raise ValueError(f"k is {k}, but x has only {length} elements along axis {axis}")
    key_type = checked_order(call, element, "x", order)
    shape, given = (*source.shape[:axis], k, *source.shape[axis + 1 :]), pair_of(out, "(values, indices)")
    outputs = call.output(given[0], shape, element, "out[0]"), call.output(given[1], shape, I32, "out[1]")
    if k and source.size:
        rows, values, indices = rows_along(call, source, axis), *(RowOutput(call, output, axis) for output in outputs)
        best = _best_positions(call, rows, order, key_type, length, k)
        gather_into(call, values.rows, rows, best)
        write_output(indices.rows, IndexInRow(best, length), call.device)
        values.deliver()
        indices.deliver()
    return call.finish(outputs[0]), call.finish(outputs[1])


def _best_positions(call: LibraryCall, rows: Input, order: Order, key_type: ValueType, length: int, k: int) -> Input:
    device, policy = call.device, TOP_K.pick(call.device._target)
    if order.less is not None or has_complex(key_type) or length < max(policy.shortest, _SORTED_SHARE * k):
        sorted_indices = empty(len(rows), I32, device=device)
        SortDispatch(call, order, key_type, length).run(rows, None, positions(len(rows)), sorted_indices)
        return _Leading(sorted_indices, length, k)
    keys = stored(call, rows if order.key is None else Map(rows, order.key, key_type))
    best = radix_select(device, keys, length, k, order.descending, policy)
    if k > 1:
        by_index = empty(len(best), I32, device=device)
        SortDispatch(call, Order(), I32, k).run(best, by_index)
        SortDispatch(call, Order(descending=order.descending), key_type, k).run(
            Take(keys, by_index), None, by_index, best
        )
    return best
