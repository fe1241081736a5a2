"""The algorithms that give one result for each run of equal adjacent keys, and keep its first key."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from shoal.dsl.scalars import I32
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.scan.by_key_problems import ReduceByKey
from shoal.stdlib.algorithms.scan.dispatch import REDUCE_BY_KEY
from shoal.stdlib.algorithms.scan.flags import HeadFlags, ItemForm
from shoal.stdlib.algorithms.scan.problems import Compaction
from shoal.stdlib.algorithms.scan.select import Selection, Uncut, cut, cut_pair, select
from shoal.stdlib.core.arguments import reduction_arguments
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import checked_relation
from shoal.stdlib.core.element_ops import capacity, equals
from shoal.stdlib.core.hints import (
    ArrayLike,
    DTypeLike,
    OutLike,
)
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.python_numbers import bound_for
from shoal.stdlib.core.shapes import require_one_axis, require_same_length
from shoal.stdlib.core.views import Constant, Input, Zip, element_of, flattened


@library_call
def reduce_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    equal: Operator | None = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> tuple[Any, Any]:
    """Each run's key, and `reduce` of its values."""
    return cut_pair(*_reduce_by_key(keys, values, op, init, equal, dtype, out=out, count_out=count_out))


@cached_call
def _reduce_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Operator,
    init: object,
    equal: Operator | None,
    dtype: DTypeLike | None,
    *,
    out: OutLike | None,
    count_out: OutLike | None,
) -> Uncut:
    call = LibraryCall({"keys": keys, "values": bound_for(values, dtype)}, (out, count_out), (op, equal))
    keys, values = keys_and_values(call)
    values, op, init = reduction_arguments(values, op, init, dtype, call.device)
    return _reduce_runs(call, keys, values, op, init, equal, out, count_out)


@library_call
def run_length_encode(
    x: ArrayLike, *, equal: Operator | None = None, out: OutLike | None = None, count_out: OutLike | None = None
) -> tuple[Any, Any]:
    """Each run's first element, and its length."""
    return cut_pair(*_run_length_encode(x, equal, out=out, count_out=count_out))


@cached_call
def _run_length_encode(
    x: ArrayLike, equal: Operator | None, *, out: OutLike | None, count_out: OutLike | None
) -> Uncut:
    call = LibraryCall({"x": x}, (out, count_out), (equal,))
    keys = flattened(call.inputs[0])
    return _reduce_runs(call, keys, Constant(np.int32(1), keys.shape, I32), add, None, equal, out, count_out)


@library_call
def unique_consecutive(
    x: ArrayLike, *, equal: Operator | None = None, out: OutLike | None = None, count_out: OutLike | None = None
) -> Any:
    """Each run's first element."""
    return cut(*_unique_consecutive(x, equal, out=out, count_out=count_out))


@cached_call
def _unique_consecutive(
    x: ArrayLike, equal: Operator | None, *, out: OutLike | None, count_out: OutLike | None
) -> Uncut:
    call = LibraryCall({"x": x}, (out, count_out), (equal,))
    keys = flattened(call.inputs[0])
    return select(call, keys, head_flags(call, keys, equal, "key"), out, count_out)


@library_call
def unique_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    *,
    equal: Operator | None = None,
    out: OutLike | None = None,
    count_out: OutLike | None = None,
) -> tuple[Any, Any]:
    """Each run's first key, and its first value or row of values."""
    return cut_pair(*_unique_by_key(keys, values, equal, out=out, count_out=count_out))


@cached_call
def _unique_by_key(
    keys: ArrayLike, values: ArrayLike, equal: Operator | None, *, out: OutLike | None, count_out: OutLike | None
) -> Uncut:
    call = LibraryCall({"keys": keys, "values": values}, (out, count_out), (equal,))
    keys, values = cast(list[Input], call.inputs)
    selection = Selection(call, require_one_axis(keys, "keys"), out, count_out)
    require_same_length(keys, values, "keys", "values")
    outputs = selection.output_pair(element_of(keys), element_of(values), values.shape[1:])
    if len(values.shape) == 1 and capacity(outputs[0]) <= capacity(outputs[1]):
        selection.run(
            Compaction(Zip((keys, values)), head_flags(call, keys, equal, "pair"), outputs, selection.counter)
        )
    else:
        selection.move_rows(head_flags(call, keys, equal, "other"), (keys, outputs[0]), (values, outputs[1]))
    return selection.uncut(*outputs)


def keys_and_values(call: LibraryCall) -> tuple[Input, Input]:
    """The call's two inputs, checked to have one axis each and one length."""
    keys, values = call.inputs
    require_one_axis(keys, "keys")
    require_one_axis(values, "values")
    require_same_length(keys, values, "keys", "values")
    return keys, values


def head_flags(call: LibraryCall, keys: Input, equal: Operator | None, item_form: ItemForm) -> HeadFlags:
    relation = equals if equal is None else checked_relation(equal, element_of(keys), call.device, "equal")
    return HeadFlags(keys, relation, item_form)


def _reduce_runs(
    call: LibraryCall,
    keys: Input,
    values: Input,
    op: Operator,
    init: object,
    equal: Operator | None,
    out: OutLike | None,
    count_out: OutLike | None,
) -> Uncut:
    heads = head_flags(call, keys, equal, "pair")
    selection = Selection(call, keys.shape[0], out, count_out)
    outputs = selection.output_pair(element_of(keys), element_of(values))
    selection.run(
        ReduceByKey(Zip((keys, values)), heads, op, init, element_of(values), outputs, selection.counter), REDUCE_BY_KEY
    )
    return selection.uncut(*outputs)
