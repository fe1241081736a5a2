"""The algorithms that give one result for each run of equal adjacent keys, and keep its first key."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import I32
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for
from shoal.stdlib.algorithms.scan.by_key_problems import ReduceRuns
from shoal.stdlib.algorithms.scan.dispatch import RUNS
from shoal.stdlib.algorithms.scan.flags import Heads
from shoal.stdlib.algorithms.scan.problems import Select
from shoal.stdlib.algorithms.scan.select import Selection, select
from shoal.stdlib.core.arguments import reduction_arguments
from shoal.stdlib.core.callable_checks import checked_relation
from shoal.stdlib.core.element_ops import capacity, equals
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.shapes import require_one_axis, require_same_length
from shoal.stdlib.core.views import Constant, Input, Zip, element_of, flattened


@library_call
def reduce_by_key(
    keys: Any,
    values: Any,
    op: Operator = add,
    *,
    init: Any = None,
    equal: Operator | None = None,
    dtype: Any = None,
    out: Any = None,
    count_out: Any = None,
) -> tuple[Any, Any]:
    """Each run's key, and `reduce` of its values."""
    call = LibraryCall({"keys": keys, "values": bound_for(values, dtype)}, (out, count_out), (op, equal))
    keys, values = call.inputs
    require_one_axis(keys, "keys")
    require_one_axis(values, "values")
    require_same_length(keys, values, "keys", "values")
    values, op, init = reduction_arguments(values, op, init, dtype, call.device)
    return _reduce_runs(call, keys, values, op, init, equal, out, count_out)


@library_call
def run_length_encode(
    x: Any, *, equal: Operator | None = None, out: Any = None, count_out: Any = None
) -> tuple[Any, Any]:
    """Each run's first element, and its length."""
    call = LibraryCall({"x": x}, (out, count_out), (equal,))
    keys = flattened(call.inputs[0])
    return _reduce_runs(call, keys, Constant(np.int32(1), keys.shape, I32), add, None, equal, out, count_out)


@library_call
def unique_consecutive(x: Any, *, equal: Operator | None = None, out: Any = None, count_out: Any = None) -> Any:
    """Each run's first element."""
    call = LibraryCall({"x": x}, (out, count_out), (equal,))
    keys = flattened(call.inputs[0])
    return select(call, keys, _heads(call, keys, equal, "key"), out, count_out)


@library_call
def unique_by_key(
    keys: Any, values: Any, *, equal: Operator | None = None, out: Any = None, count_out: Any = None
) -> tuple[Any, Any]:
    """Each run's first key, and its first value or row of values."""
    call = LibraryCall({"keys": keys, "values": values}, (out, count_out), (equal,))
    keys, values = call.inputs
    selection = Selection(call, require_one_axis(keys, "keys"), out, count_out)
    require_same_length(keys, values, "keys", "values")
    sinks = selection.pair(element_of(keys), element_of(values), values.shape[1:])
    if len(values.shape) == 1 and capacity(sinks[0]) <= capacity(sinks[1]):
        selection.run(Select(Zip((keys, values)), _heads(call, keys, equal, "pair"), sinks, selection.counter))
    else:
        selection.move_rows(_heads(call, keys, equal, ""), (keys, sinks[0]), (values, sinks[1]))
    count = selection.count()
    return selection.finish(sinks[0], count), selection.finish(sinks[1], count)


def _heads(call: LibraryCall, keys: Input, equal: Operator | None, held: str) -> Heads:
    relation = equals if equal is None else checked_relation(equal, element_of(keys), call.device, "equal")
    return Heads(keys, relation, held)


def _reduce_runs(
    call: LibraryCall, keys: Input, values: Input, op: Operator, init: Any, equal: Any, out: Any, count_out: Any
) -> tuple[Any, Any]:
    heads = _heads(call, keys, equal, "pair")
    selection = Selection(call, keys.shape[0], out, count_out)
    sinks = selection.pair(element_of(keys), element_of(values))
    selection.run(ReduceRuns(Zip((keys, values)), heads, op, init, element_of(values), sinks, selection.counter), RUNS)
    count = selection.count()
    return selection.finish(sinks[0], count), selection.finish(sinks[1], count)
