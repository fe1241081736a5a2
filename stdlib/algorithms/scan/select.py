"""The algorithms that keep some elements, in order. Only the device knows how many, until it is asked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.dispatch import SELECT, run_job
from shoal.stdlib.algorithms.scan.flags import Chosen, Marks, Masked
from shoal.stdlib.algorithms.scan.problems import Job, Select
from shoal.stdlib.algorithms.transform.kernels import assign
from shoal.stdlib.core.callable_checks import checked_predicate
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.operands import LibraryCall, Output, columns_of, each, flat_output, single_value
from shoal.stdlib.core.operator_traits import Function
from shoal.stdlib.core.packing import column_types
from shoal.stdlib.core.shapes import require_same_length, require_same_shape
from shoal.stdlib.core.views import Constant, Input, Positions, element_of, flattened

_WORTH_SHRINKING = 1 << 16  # elements of unused room


@library_call
def copy_if(x: Any, pred: Function, *, out: Any = None, count_out: Any = None) -> Any:
    """The elements that satisfy `pred`."""
    return _filter(x, pred, True, out, count_out)


@library_call
def remove_if(x: Any, pred: Function, *, out: Any = None, count_out: Any = None) -> Any:
    """The elements that don't satisfy `pred`."""
    return _filter(x, pred, False, out, count_out)


@library_call
def copy_where(x: Any, mask: Any, *, out: Any = None, count_out: Any = None) -> Any:
    """The elements at which `mask` is nonzero, or the rows if `mask` has one axis and `x` has more."""
    call = LibraryCall({"x": x, "mask": mask}, (out, count_out))
    source, flags = call.inputs
    if len(flags.shape) == 1:
        require_same_length(source, flags, "x", "mask")
    else:
        require_same_shape(source, flags, "x", "mask")
        source = flattened(source)
    return select(call, source, _nonzero(flags, "mask"), out, count_out)


@library_call
def partition_if(x: Any, pred: Function, *, out: Any = None, count_out: Any = None) -> tuple[Any, Any]:
    """The elements that satisfy `pred`, and the others. `count_out` gets the number of the first."""
    call = LibraryCall({"x": x}, (out, count_out), (pred,))
    source = flattened(call.inputs[0])
    element, n = element_of(source), source.shape[0]
    marks = Chosen(checked_predicate(pred, element, call.device))
    selection = Selection(call, n, out, count_out)
    chosen, rest = selection.pair(element, element)
    selection.run(Select(source, marks, chosen, selection.counter, rest))
    count = selection.count()
    return selection.finish(chosen, count), selection.finish(rest, None if count is None else n - count)


@library_call
def flatnonzero(a: Any, *, out: Any = None, count_out: Any = None) -> Any:
    """As `numpy.flatnonzero`, with `i32` indices."""
    call = LibraryCall({"a": a}, (out, count_out))
    return select(call, Positions((), (call.inputs[0].size,), I32), _nonzero(call.inputs[0], "a"), out, count_out)


def select(call: LibraryCall, source: Input, marks: Marks, out: Any = None, count_out: Any = None) -> Any:
    """The caller's result: the marked elements of `source`, or its marked rows."""
    selection = Selection(call, source.shape[0], out, count_out)
    sink = selection.sink(out, element_of(source), source.shape[1:])
    if len(source.shape) == 1:
        selection.run(Select(source, marks, sink, selection.counter))
    else:
        selection.move_rows(marks, (source, sink))
    return selection.finish(sink, selection.count())


class Selection:
    """The outputs of a call that has up to `most` results."""

    def __init__(self, call: LibraryCall, most: int, out: Any, count_out: Any) -> None:
        if count_out is not None and out is None:
            raise ValueError("count_out needs out, since without it the result is cut to length and needs no count")
        self._call, self._most, self._out, self._waits = call, most, out, count_out is None
        self._count_sink = call.output(count_out, (1,) if count_out is None else (), I32, "count_out")
        self.counter: Array = flat_output(self._count_sink)

    def sink(self, out: Any, element: ValueType, row: tuple[int, ...] = (), name: str = "out") -> Output:
        if out is None:  # a result often fits in one array where the most that it could be would not
            row_bytes = math.prod(row) * max(column.size for column in column_types(element))
            room = min(self._most, self._call.device.limits.max_array_bytes // max(row_bytes, 1))
        else:
            room = (getattr(next(iter(columns_of(out)), None), "shape", ()) or (self._most,))[0]
        return self._call.output(out, (room, *row), element, name, partly=True)

    def pair(self, first: ValueType, second: ValueType, row: tuple[int, ...] = ()) -> tuple[Output, Output]:
        outs = (None, None) if self._out is None else self._out
        if not isinstance(outs, tuple) or len(outs) != 2 or (self._out is not None and any(o is None for o in outs)):
            raise TypeError("out must be a pair, since there are two results")
        self._call.expect(first, second)
        return self.sink(outs[0], first, (), "out[0]"), self.sink(outs[1], second, row, "out[1]")

    def run(self, job: Job, policies: Any = SELECT) -> None:
        if self._most:
            run_job(self._call.device, job, policies)
        else:
            assign(self.counter, Constant(np.int32(0), (1,), I32), self._call.device)

    def move_rows(self, marks: Marks, *moves: tuple[Input, Output]) -> None:
        """Selects positions, and then copies the rows there from each source to its sink."""
        room = min(self._most, *[columns_of(sink)[0].shape[0] for _, sink in moves])
        positions = self._call.allocate((room,), I32)
        self.run(Select(Positions((), (self._most,), I32), marks, positions, self.counter))
        for source, sink in moves:
            row = math.prod(source.shape[1:])
            copy_rows[room * row](flat_output(sink), flattened(source), positions, self.counter, row)

    def count(self) -> int | None:
        """Waits for the number of results, unless it goes to `count_out`."""
        if self._waits:
            return int(single_value(self.counter))
        self._call.finish(self._count_sink)
        return None

    def finish(self, sink: Output, count: int | None) -> Any:
        """The caller's result, cut to `count` if that is known."""
        if self._out is not None:
            given = self._call.finish(sink)
            return given if count is None else each(lambda array: array[:count], given)
        assert count is not None
        kept = each(lambda array: array[:count], sink)
        if not self._call.on_host and self._most - count > max(_WORTH_SHRINKING, 7 * count):
            kept = each(Array.copy, kept)  # a slice would keep the whole buffer alive
        return self._call.finish(kept)


@kernel
def copy_rows(out: Any, source: Any, positions: Any, count: Any, row: int) -> None:
    i = global_id()
    number = i // assume(row, low=1)
    if number < count[0]:
        put(out, i, source[positions[number] * row + (i - number * row)])


def _filter(x: Any, pred: Function, wanted: bool, out: Any, count_out: Any) -> Any:
    call = LibraryCall({"x": x}, (out, count_out), (pred,))
    source = flattened(call.inputs[0])
    marks = Chosen(checked_predicate(pred, element_of(source), call.device), wanted)
    return select(call, source, marks, out, count_out)


def _nonzero(mask: Input, name: str) -> Marks:
    if not isinstance(element_of(mask), Scalar):
        raise TypeError(f"{name} must hold scalars, not {element_of(mask)}")
    return Masked(flattened(mask))
