"""Stream compaction: the algorithms that keep some elements, in order. Their count is found on the device."""

from __future__ import annotations

import math
import operator
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id
from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType, is_number_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.dispatch import SELECT, ScanPolicy, dispatch_scan
from shoal.stdlib.algorithms.scan.flags import Flags, MaskFlags, PredicateFlags
from shoal.stdlib.algorithms.scan.problems import Compaction, ScanProblem
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.callable_checks import checked_predicate
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.hints import (
    ArrayLike,
    OutLike,
    Readable,
    T,
    U,
    Writables,
)
from shoal.stdlib.core.operands import LibraryCall, Output, columns_of, each, flat_output, single_value
from shoal.stdlib.core.operator_traits import Function
from shoal.stdlib.core.packing import column_types
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.shapes import require_same_length, require_same_shape
from shoal.stdlib.core.views import Constant, Input, Positions, element_of, flattened

_WORTH_SHRINKING = 1 << 16  # elements of unused room
# A result, and the length to cut it to unless it is final. The cut depends on the data, so no graph can make it.
Uncut: TypeAlias = tuple[Any, SupportsIndex | None]


@library_call
def copy_if(x: ArrayLike, pred: Function, *, out: OutLike | None = None, count_out: OutLike | None = None) -> Any:
    """The elements that satisfy `pred`."""
    return cut(*_filter(x, pred, True, out=out, count_out=count_out))


@library_call
def remove_if(x: ArrayLike, pred: Function, *, out: OutLike | None = None, count_out: OutLike | None = None) -> Any:
    """The elements that don't satisfy `pred`."""
    return cut(*_filter(x, pred, False, out=out, count_out=count_out))


@library_call
def copy_where(x: ArrayLike, mask: ArrayLike, *, out: OutLike | None = None, count_out: OutLike | None = None) -> Any:
    """The elements at which `mask` is nonzero, or the rows if `mask` has one axis and `x` has more."""
    return cut(*_copy_where(x, mask, out=out, count_out=count_out))


@fused_call
def _copy_where(x: ArrayLike, mask: ArrayLike, *, out: OutLike | None, count_out: OutLike | None) -> Uncut:
    call = LibraryCall({"x": x, "mask": mask}, (out, count_out))
    source, stencil = call.inputs
    if len(stencil.shape) == 1:
        require_same_length(source, stencil, "x", "mask")
    else:
        require_same_shape(source, stencil, "x", "mask")
        source = flattened(source)
    return select(call, source, _nonzero(stencil, "mask"), out, count_out)


@library_call
def partition_if(
    x: ArrayLike, pred: Function, *, out: OutLike | None = None, count_out: OutLike | None = None
) -> tuple[Any, Any]:
    """The elements that satisfy `pred`, and the others. `count_out` gets the number of the first."""
    (chosen, rejected), count = _partition(x, pred, out=out, count_out=count_out)
    if count is None:
        return chosen, rejected
    return cut(chosen, count), cut(rejected, len(columns_of(rejected)[0]) - operator.index(count))


@fused_call
def _partition(x: ArrayLike, pred: Function, *, out: OutLike | None, count_out: OutLike | None) -> Uncut:
    call = LibraryCall({"x": x}, (out, count_out), (pred,))
    source = flattened(call.inputs[0])
    element, n = element_of(source), source.shape[0]
    flags = PredicateFlags(checked_predicate(pred, element, call.device))
    selection = Selection(call, n, out, count_out)
    chosen, rejected = selection.output_pair(element, element)
    selection.run(Compaction(source, flags, chosen, selection.counter, rejected))
    if out is None and not call.on_host and columns_of(rejected)[0].shape[0] == n:  # so the caller can tell `n`
        return selection.uncut(chosen, rejected)
    count = selection.count()
    return (selection.finish(chosen, count), selection.finish(rejected, None if count is None else n - count)), None


@library_call
def flatnonzero(a: ArrayLike, *, out: OutLike | None = None, count_out: OutLike | None = None) -> Any:
    """As `numpy.flatnonzero`, with `i32` indices."""
    return cut(*_flatnonzero(a, out=out, count_out=count_out))


@fused_call
def _flatnonzero(a: ArrayLike, *, out: OutLike | None, count_out: OutLike | None) -> Uncut:
    call = LibraryCall({"a": a}, (out, count_out))
    return select(call, Positions((), (call.inputs[0].size,), I32), _nonzero(call.inputs[0], "a"), out, count_out)


def select(call: LibraryCall, source: Input, flags: Flags, out: OutLike | None, count_out: OutLike | None) -> Uncut:
    """The flagged elements of `source`, or its flagged rows."""
    selection = Selection(call, source.shape[0], out, count_out)
    output = selection.output(out, element_of(source), source.shape[1:])
    if len(source.shape) == 1:
        selection.run(Compaction(source, flags, output, selection.counter))
    else:
        selection.move_rows(flags, (source, output))
    (result,), count = selection.uncut(output)
    return result, count


def cut(output: Any, count: SupportsIndex | None) -> Any:
    """The first `count` results. They are copied if a slice would keep a far larger buffer alive."""
    if count is None:
        return output
    length, room = operator.index(count), columns_of(output)[0].shape[0]
    kept = each(lambda array: array[:length], output)
    return each(Array.copy, kept) if room - length > max(_WORTH_SHRINKING, 7 * length) else kept


def cut_pair(outputs: tuple[Any, Any], count: SupportsIndex | None) -> tuple[Any, Any]:
    return cut(outputs[0], count), cut(outputs[1], count)


class Selection:
    """The outputs of a call whose number of results, up to `max_count`, is found on the device."""

    def __init__(self, call: LibraryCall, max_count: int, out: OutLike | None, count_out: OutLike | None) -> None:
        if count_out is not None and out is None:
            raise ValueError("count_out needs out, since without it the result is cut to length and needs no count")
        self._call, self._max_count, self._out, self._waits = call, max_count, out, count_out is None
        self._count_output = call.output(count_out, (1,) if count_out is None else (), I32, "count_out")
        (self.counter,) = columns_of(flat_output(self._count_output))

    def output(self, out: OutLike | None, element: ValueType, row: tuple[int, ...] = (), name: str = "out") -> Output:
        if out is None:  # a result often fits in one array even though `max_count` elements would not
            row_bytes = math.prod(row) * max(column.size for column in column_types(element))
            room = min(self._max_count, self._call.device.limits.max_array_bytes // max(row_bytes, 1))
        else:
            room = (getattr(next(iter(columns_of(out)), None), "shape", ()) or (self._max_count,))[0]
        return self._call.output(out, (room, *row), element, name, partly=True)

    def output_pair(self, first: ValueType, second: ValueType, row: tuple[int, ...] = ()) -> tuple[Output, Output]:
        outs = (None, None) if self._out is None else self._out
        if not isinstance(outs, tuple) or len(outs) != 2 or (self._out is not None and any(o is None for o in outs)):
            raise TypeError("out must be a pair, since there are two results")
        self._call.expect(first, second)
        return self.output(outs[0], first, (), "out[0]"), self.output(outs[1], second, row, "out[1]")

    def run(self, problem: ScanProblem[U, T], policies: Policies[ScanPolicy] = SELECT) -> None:
        if self._max_count:
            dispatch_scan(self._call.device, problem, policies)
        else:
            write_output(self.counter, Constant(np.int32(0), (1,), I32), self._call.device)

    def move_rows(self, flags: Flags, *moves: tuple[Input, Output]) -> None:
        """Selects positions, and then copies the rows there from each source to its output."""
        room = min(self._max_count, *[columns_of(output)[0].shape[0] for _, output in moves])
        positions = self._call.allocate((room,), I32)
        self.run(Compaction(Positions((), (self._max_count,), I32), flags, positions, self.counter))
        for source, output in moves:
            row = math.prod(source.shape[1:])
            copy_rows[room * row](flat_output(output), flattened(source), positions, self.counter, row)

    def uncut(self, *outputs: Output) -> Uncut:
        """The results, as a tuple, where all have the same length."""
        if self._out is None and not self._call.on_host:
            return outputs, single_value(self.counter)
        count = self.count()
        return tuple(self.finish(output, count) for output in outputs), None

    def count(self) -> int | None:
        """Waits for the number of results, unless it goes to `count_out`."""
        if self._waits:
            return int(single_value(self.counter))
        self._call.finish(self._count_output)
        return None

    def finish(self, output: Output, count: int | None) -> Any:
        """The caller's result, cut to `count` if that is known."""
        if self._out is not None:
            given = self._call.finish(output)
            return given if count is None else each(lambda array: array[:count], given)
        assert count is not None
        call = self._call
        return call.finish(each(lambda array: array[:count], output) if call.on_host else cut(output, count))


@kernel
def copy_rows(out: Writables, source: Readable[T], positions: Readable[int], count: Readable[int], row: int) -> None:
    """Gathers the rows of `row` elements at the first `count[0]` positions, with a thread for each element."""
    i = global_id()
    number = i // assume(row, low=1)
    if number < count[0]:
        put(out, i, source[positions[number] * row + (i - number * row)])


@fused_call
def _filter(x: ArrayLike, pred: Function, wanted: bool, *, out: OutLike | None, count_out: OutLike | None) -> Uncut:
    call = LibraryCall({"x": x}, (out, count_out), (pred,))
    source = flattened(call.inputs[0])
    flags = PredicateFlags(checked_predicate(pred, element_of(source), call.device), wanted)
    return select(call, source, flags, out, count_out)


def _nonzero(mask: Input, name: str) -> Flags:
    if not is_number_type(element_of(mask)):
        raise TypeError(f"{name} must hold scalars, not {element_of(mask)}")
    return MaskFlags(flattened(mask))
