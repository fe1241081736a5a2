"""Softmax and the norms."""

from __future__ import annotations

import math
import operator
from typing import Any, cast

import numpy as np

from shoal.dsl.language import opaque
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import public_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import requested_type
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, Number, OutLike, ShapeLike
from shoal.stdlib.core.operands import LibraryCall, flat_output
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.shapes import around, checked_axis
from shoal.stdlib.core.views import Input, converted, element_of, flattened
from shoal.stdlib.nn.calls import also_named
from shoal.stdlib.nn.floats import compute_type, fast_exp, fast_max, float_element, plus, real_number
from shoal.stdlib.nn.norm_kernels import ReduceRow, RowOperation, WriteRow, normalize


class _Softmax:
    def __init__(self, compute: Scalar) -> None:
        self.compute = public_type(compute)

    def apply(self, reduce: ReduceRow, write: WriteRow, length: int) -> None:
        largest = reduce(lambda v: v, fast_max, -math.inf)
        scale = 1 / reduce(lambda v: fast_exp(v - largest), plus, 0.0)
        write(lambda values, at: tuple(fast_exp(v - largest) * scale for v in values))


class _LogSoftmax(_Softmax):
    def apply(self, reduce: ReduceRow, write: WriteRow, length: int) -> None:
        largest = reduce(lambda v: v, fast_max, -math.inf)
        # The largest's own term of 1 is kept apart, so that a probability near 1 has an accurate logarithm.
        ties = reduce(lambda v: self.compute(v == largest), plus, 0.0)
        rest = reduce(lambda v: fast_exp(v - largest) if v < largest else v - largest, plus, 0.0)
        log_total = math.log1p(rest + opaque(ties - 1))
        # Were the two terms added first, as WebGPU may do, a large one would round the other away.
        write(lambda values, at: tuple(opaque(v - largest) - log_total for v in values))


class _Norm:
    def __init__(
        self, compute: Scalar, is_centred: bool, eps: Number, weight: Input | None, bias: Input | None
    ) -> None:
        self.compute, self.is_centred, self.eps = public_type(compute), is_centred, eps
        self.weight, self.bias = weight, bias

    def apply(self, reduce: ReduceRow, write: WriteRow, length: int) -> None:
        mean = reduce(lambda v: v, plus, 0.0) / self.compute(length) if self.is_centred else None

        def centred(v: Number) -> Number:
            return v if mean is None else v - mean

        squares = reduce(lambda v: centred(v) * centred(v), plus, 0.0)
        factor = 1 / math.sqrt(squares / self.compute(length) + self.eps)

        def results(values: Vector, at: int) -> Vector:
            scaled = self._affine(operator.mul, tuple(centred(v) * factor for v in values), self.weight, at)
            return self._affine(operator.add, scaled, self.bias, at)

        write(results)

    def _affine(self, op: Operator, values: Vector, source: Input | None, at: int) -> Vector:
        if source is None:
            return values
        others = load_vector(source, at, len(values))
        return tuple(op(values[k], self.compute(others[k])) for k in range(len(values)))


def _normalize(
    call: LibraryCall, operation: RowOperation, element: Scalar, length: int, inner: int, out: OutLike | None
) -> Any:
    source = call.inputs[0]
    output = cast("Array", call.output(out, source.shape, element, in_place=source))
    if source.size:
        normalize(operation, flattened(source), cast("Array", flat_output(output)), length, inner, call.device)
    return call.finish(output)


def _along_axis(
    operation: type[_Softmax], name: str, x: ArrayLike, axis: int, dtype: DTypeLike | None, out: OutLike | None
) -> Any:
    call = LibraryCall({name: x}, out)
    if dtype is not None and isinstance(element_of(call.inputs[0]), Scalar):
        call.inputs[0] = converted(call.inputs[0], requested_type(dtype, *call.inputs, device=call.device))
    (source,) = call.inputs
    element, shape = float_element(source, name), source.shape or (1,)
    _, length, inner = around(shape, checked_axis(axis, len(shape)))
    return _normalize(call, operation(compute_type(element)), element, length, inner, out)


@also_named(input="x", dim="axis")
@cached_call
def softmax(x: ArrayLike, axis: int = -1, *, dtype: DTypeLike | None = None, out: OutLike | None = None) -> Any:
    """`exp(x)`, divided by its sum along the axis. Large values don't overflow, and `-inf` gives 0."""
    return _along_axis(_Softmax, "x", x, axis, dtype, out)


@also_named(x="input", axis="dim")
@cached_call
def log_softmax(input: ArrayLike, dim: int = -1, *, dtype: DTypeLike | None = None, out: OutLike | None = None) -> Any:
    """The logarithm of `softmax`, which stays accurate where that underflows."""
    return _along_axis(_LogSoftmax, "input", input, dim, dtype, out)


def _normalized_shape(given: ShapeLike | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        sizes = given if isinstance(given, tuple | list) else shape[-1:] if given is None else (given,)
        wanted = tuple(map(operator.index, sizes))
    except TypeError:
        raise TypeError(
            f"normalized_shape must be an integer or a tuple of them, not {type(given).__name__}; "
            "pass the weights third, or as weight="
        ) from None
    if not wanted or shape[-len(wanted) :] != wanted:
        raise ValueError(f"x has shape {shape}, which doesn't end with the normalized_shape {wanted}")
    return wanted


def _norm(
    x: ArrayLike,
    normalized_shape: ShapeLike | None,
    affine: dict[str, ArrayLike | None],
    eps: float | None,
    is_centred: bool,
    out: OutLike | None,
) -> Any:
    given = {name: data for name, data in affine.items() if data is not None}
    call = LibraryCall(dict(zip(("x", *given), together((x, *given.values())), strict=True)), out)
    source, *others = call.inputs
    element = float_element(source, "x")
    compute, shape = compute_type(element), _normalized_shape(normalized_shape, source.shape)
    flat = {}
    for name, other in zip(given, others, strict=True):
        float_element(other, name)
        if other.shape != shape:
            raise ValueError(f"{name} has shape {other.shape}, but the normalized_shape is {shape}")
        flat[name] = flattened(other)
    eps = real_number(np.finfo(compute.dtype).eps if eps is None else eps, "eps", compute)
    operation = _Norm(compute, is_centred, eps, flat.get("weight"), flat.get("bias"))
    return _normalize(call, operation, element, math.prod(shape), 1, out)


@also_named(input="x")
@cached_call
def layer_norm(
    x: ArrayLike,
    normalized_shape: ShapeLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    out: OutLike | None = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axes, by default the last one."""
    return _norm(x, normalized_shape, {"weight": weight, "bias": bias}, eps, True, out)


@also_named(input="x")
@cached_call
def rms_norm(
    x: ArrayLike,
    normalized_shape: ShapeLike | None = None,
    weight: ArrayLike | None = None,
    eps: float | None = None,
    *,
    out: OutLike | None = None,
) -> Any:
    """`x / sqrt(mean(x ** 2) + eps) * weight` over the last axes, by default the last one."""
    return _norm(x, normalized_shape, {"weight": weight}, eps, False, out)
