"""Linear and bilinear functions, whose adjoints are calls of the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.scalars import F32, F64, kind_of
from shoal.dsl.types import is_complex_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.indexing.gather_api import gather
from shoal.stdlib.algorithms.matmul import api as matmul_api
from shoal.stdlib.algorithms.matmul.shapes import result_shape
from shoal.stdlib.autodiff.rules.common import Function, as_inputs, delivered, like, may_be_active, unbroadcast
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike, OutLike
from shoal.stdlib.core.python_numbers import together


def _adjoint_matrices(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    transposed = x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    result: Array = transposed.conj() if is_complex_type(x._layout.element) else transposed
    return result


def matmul(
    tape: Tape,
    function: Function,
    a: ArrayLike,
    b: ArrayLike,
    out: OutLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    epilogue: Function | None = None,
) -> Any:
    """With an epilogue, the function itself takes the plain product first, which comes back here."""
    if epilogue is not None or not may_be_active(tape, a, b, out):
        return function(a, b, out, dtype=dtype, epilogue=epilogue)
    left, right = as_inputs(**dict(zip("ab", together((a, b), dtype), strict=True)))
    shape = result_shape(left.shape, right.shape)
    left, right = left[None] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right
    with tape.paused():
        product = function(left, right, dtype=dtype)
    wants_left, wants_right = tape.is_active(left), tape.is_active(right)
    shapes, dtypes = (left.shape, right.shape), (left.dtype, right.dtype)

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array | None]:
        (g,), shares = adjoints, list[Array | None]([None, None])
        if wants_left:
            shares[0] = like(unbroadcast(matmul_api.matmul(g, _adjoint_matrices(saved[0])), shapes[0]), dtypes[0])
        if wants_right:
            x = saved[-1]
            if len(shapes[1]) == 2 and x.size and g.size:  # one product sums over the whole batch
                x, g = x.reshape(-1, x.shape[-1]), g.reshape(-1, g.shape[-1])
            shares[1] = like(unbroadcast(matmul_api.matmul(_adjoint_matrices(x), g), shapes[1]), dtypes[1])
        return shares

    if wants_left or wants_right:
        tape.add_rule([left, right], [product], [right] * wants_left + [left] * wants_right, pullback)
    return delivered(product.reshape(shape), out)


def total(
    tape: Tape,
    function: Function,
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    *others: object,
    is_mean: bool = False,
    **named: object,
) -> Any:
    """`sum` and `mean` of a stored array, whose adjoint is a broadcast. Their other forms have their kernels' own."""
    is_plain = not others and named.get("initial") is None and named.get("where", True) is True and dtype is None
    if not (
        is_plain and out is None and isinstance(a, Array) and a.shape and kind_of(a.dtype) in "fc" and tape.is_active(a)
    ):
        return function(a, axis, dtype, out, keepdims, *others, **named)
    (source,) = as_inputs(a=a)
    with tape.paused():
        result = function(source, axis, None, None, True)
    count = source.size // max(1, result.size) if is_mean else 1
    tape.add_rule([source], [result], [], lambda _, g: [g[0] if count == 1 else g[0] / count])
    axes = range(a.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, a.ndim)
    shape = [size for k, size in enumerate(result.shape) if keepdims or k not in axes]
    return delivered(result.reshape(shape), None)


def inner_product(tape: Tape, function: Function, a: ArrayLike, b: ArrayLike, **options: object) -> Any:
    """Of two whole arrays of the same real floats. Its other forms have their kernels' own derivatives."""
    if options or not (isinstance(a, Array) and isinstance(b, Array)):
        return function(a, b, **options)
    if not (a._layout.element is b._layout.element in (F32, F64) and a.shape == b.shape and may_be_active(tape, a, b)):
        return function(a, b)
    operands = as_inputs(a=a) if a is b else as_inputs(a=a, b=b)
    with tape.paused():
        result = function(a, b, out=empty((), a.dtype, device=a.device))
    wanted, share = [k for k, x in enumerate(operands) if tape.is_active(x)], _share_of_square if a is b else _share

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        return [operate(share, adjoints[0], other) for other in saved]

    tape.add_rule([operands[k] for k in wanted], [result], [operands[-1 - k] for k in wanted], pullback)
    return delivered(result, None)


def _share(adjoint: float, other: float) -> float:
    """A product that was selected away adds nothing, even if the other factor is infinite."""
    return adjoint * other if adjoint != 0 else 0


def _share_of_square(adjoint: float, x: float) -> float:
    return 2 * _share(adjoint, x)


def bincount(
    tape: Tape,
    function: Function,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    out: OutLike | None = None,
) -> Any:
    if not may_be_active(tape, weights):
        return function(x, weights, minlength, out=out)
    bins, amounts = as_inputs(x=x, weights=weights)
    with tape.paused():
        totals = function(bins, amounts, max([minlength, *getattr(out, "shape", ())[:1]]))
    dtype = amounts.dtype
    tape.add_rule([amounts], [totals], [bins], lambda saved, g: [gather(g[0], saved[0]).astype(dtype, copy=False)])
    return delivered(totals, out)
