"""What the rules have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.hints import OutLike, Shape
from shoal.stdlib.core.operands import LibraryCall, arrays_in
from shoal.stdlib.core.outputs import check_out, columns_of
from shoal.stdlib.core.views import View

Function: TypeAlias = Callable[..., Any]


def may_be_active(tape: Tape, *operands: object) -> bool:
    """A lazy view may be, through what its functions capture."""
    return any(_holds_view(operand) or any(map(tape.is_active, arrays_in(operand))) for operand in operands)


def _holds_view(operand: object) -> bool:
    return isinstance(operand, View) or (isinstance(operand, tuple) and any(map(_holds_view, operand)))


def constant(tape: Tape, function: Function, /, *args: Any, out: OutLike | None = None, **named: Any) -> Any:
    """The rule for a function whose results are integers."""
    with tape.paused():
        return function(*args, **named) if out is None else function(*args, out=out, **named)


def as_inputs(**operands: object) -> list[Array]:
    """The operands as arrays on one device, with an address for each element."""
    call = LibraryCall(operands)
    arrays = [source if isinstance(source, Array) else asarray(source, device=call.device) for source in call.inputs]
    return [array.copy() if _may_repeat(array) else array for array in arrays]


def _may_repeat(array: Array) -> bool:
    reach = array.itemsize
    for stride, size in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def like(adjoint: Array, dtype: np.dtype[Any]) -> Array:
    """The adjoint of an operand of that type, from that of the type to which it was promoted."""
    return (adjoint if dtype.kind == "c" else adjoint.real).astype(dtype, copy=False)


def unbroadcast(adjoint: Array, shape: Shape) -> Array:
    """The adjoint of an operand of that shape, from that of its broadcast."""
    extra = adjoint.ndim - len(shape)
    axes = (*range(extra), *(extra + k for k, size in enumerate(shape) if size != adjoint.shape[extra + k]))
    total: Array = numpy_api.sum(adjoint, axes, keepdims=True) if axes else adjoint
    return total.reshape(shape)


def delivered(result: Any, out: Any) -> Any:
    """A new result as a library function returns it: in `out`, if there is one."""
    if out is None:
        return result._scalar(is_spare=True) if type(result) is Array and not result.shape else result
    if isinstance(result, tuple):
        if not isinstance(out, Sequence) or len(out) != len(result):
            raise TypeError(f"out must be a tuple of {len(result)} arrays")
        return tuple(map(delivered, result, out))
    check_out(out, result.shape, result._layout.element, "out")
    (target,) = columns_of(out)
    target[...] = result.numpy() if isinstance(target, np.ndarray) else result
    return out
