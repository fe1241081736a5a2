"""`merge` and `merge_by_key`: their arguments, and the launch of the merge-path kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import I32
from shoal.stdlib.algorithms.merge.kernels import PARTITION_WORDS, merge_tiles, partition_merge
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order, of_one_type, pair_of, total_length
from shoal.stdlib.algorithms.sort_common.columns import can_bind, gather_into, positions
from shoal.stdlib.algorithms.sort_common.policies import MERGE, fit_merge
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall, Output
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Order
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.shapes import require_same_length
from shoal.stdlib.core.views import Input, Iota, View, element_of

_MAX_VALUE_BYTES = 16  # a thread holds all of its values at once


class _Concatenated(View):
    """The rows of one source, and then those of another."""

    _is_aligned_with_sources = False

    def __init__(self, a: Input, b: Input) -> None:
        super().__init__((a, b), (a.shape[0] + b.shape[0], *a.shape[1:]), element_of(a))

    def _at(self, *index: int) -> Any:
        a, b = self._sources
        return a[index] if index[0] < len(a) else b[(index[0] - len(a), *index[1:])]


@cached_call
def merge(
    a: ArrayLike,
    b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """Two sorted sequences as one. Among equal elements, those of `a` come first."""
    a, b = together((a, b))
    call, order = LibraryCall({"a": a, "b": b}, out, (key, less)), make_order(key, less, descending)
    n = total_length(call.inputs[0], call.inputs[1], "a", "b")
    keys = of_one_type(call.inputs[0], call.inputs[1], "a", "b")
    checked_order(call, element_of(keys[0]), "a", order)
    output = call.output(out, (n,), element_of(keys[0]))
    _merge_into(call, keys, None, output, None, order)
    return call.finish(output)


@cached_call
def merge_by_key(
    keys_a: ArrayLike,
    values_a: ArrayLike,
    keys_b: ArrayLike,
    values_b: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> tuple[Any, Any]:
    """The merged keys, and the values, or rows of values, that go with them. `out` is a pair."""
    (keys_a, keys_b), (values_a, values_b) = together((keys_a, keys_b)), together((values_a, values_b))
    inputs = {"keys_a": keys_a, "values_a": values_a, "keys_b": keys_b, "values_b": values_b}
    call, order = LibraryCall(inputs, out, (key, less)), make_order(key, less, descending)
    a, a_values, b, b_values = call.inputs
    n = total_length(a, b, "keys_a", "keys_b")
    require_same_length(a, a_values, "keys_a", "values_a")
    require_same_length(b, b_values, "keys_b", "values_b")
    if a_values.shape[1:] != b_values.shape[1:]:
        raise ValueError(f"values_a has rows of shape {a_values.shape[1:]}, but values_b has {b_values.shape[1:]}")
    keys, values = of_one_type(a, b, "keys_a", "keys_b"), of_one_type(a_values, b_values, "values_a", "values_b")
    checked_order(call, element_of(keys[0]), "keys_a", order)
    given = pair_of(out, "(keys, values)")
    keys_out = call.output(given[0], (n,), element_of(keys[0]), "out[0]")
    values_out = call.output(given[1], (n, *a_values.shape[1:]), element_of(values[0]), "out[1]")

    is_small = len(a_values.shape) == 1 and element_of(values[0]).size <= _MAX_VALUE_BYTES
    if is_small and can_bind(call.device, (*keys, *values, keys_out, values_out), order, 1):
        _merge_into(call, keys, values, keys_out, values_out, order)
    else:
        indices, numbers = empty(n, I32, device=call.device), Iota(len(b), np.int32(len(a)), np.int32(1), I32)
        _merge_into(call, keys, (positions(len(a)), numbers), keys_out, indices, order)
        gather_into(call, values_out, _Concatenated(*values), indices)
    return call.finish(keys_out), call.finish(values_out)


def _merge_into(
    call: LibraryCall,
    keys: tuple[Input, Input],
    values: tuple[Input, Input] | None,
    keys_out: Output,
    values_out: Output | None,
    order: Order,
) -> None:
    device = call.device
    policy = fit_merge(MERGE.pick(device._target), device, element_of(keys[0]), values is not None, False)
    size = policy.threads * policy.items
    if tiles := ceil_div(len(keys[0]) + len(keys[1]), size):
        partitions = empty(tiles * PARTITION_WORDS, I32, device=device)
        partition_merge[tiles](*keys, partitions, size, order)
        launch = merge_tiles.options(group_size=policy.threads).groups[tiles]
        launch(keys, values, keys_out, values_out, partitions, False, order, policy)
