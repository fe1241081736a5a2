"""Softmax and the norms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import public_type
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.python_numbers import together
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.operands import LibraryCall, flat_output
from shoal.stdlib.core.shapes import around, checked_axis
from shoal.stdlib.core.views import Input, flattened
from shoal.stdlib.nn.floats import decay, float_element, larger, plus, real_number, working_type
from shoal.stdlib.nn.norm_kernels import normalize


class _Softmax:
    def __init__(self, working: Scalar) -> None:
        self.working = public_type(working)

    def apply(self, fold: Callable[..., Any], write: Callable[..., None], length: int) -> None:
        top = fold(lambda v: v, larger, -math.inf)
        share = 1 / fold(lambda v: decay(v - top), plus, 0.0)
        write(lambda values, at: tuple(decay(v - top) * share for v in values))


class _Norm:
    def __init__(self, working: Scalar, is_centred: bool, eps: Any, weight: Input | None, bias: Input | None) -> None:
        self.working, self.is_centred, self.eps = public_type(working), is_centred, eps
        self.weight, self.bias = weight, bias

    def apply(self, fold: Callable[..., Any], write: Callable[..., None], length: int) -> None:
        mean = fold(lambda v: v, plus, 0.0) / self.working(length) if self.is_centred else None

        def centred(v: Any) -> Any:
            return v if mean is None else v - mean

        squares = fold(lambda v: centred(v) * centred(v), plus, 0.0)
        factor = 1 / math.sqrt(squares / self.working(length) + self.eps)

        def results(values: tuple[Any, ...], at: int) -> tuple[Any, ...]:
            scaled = self._joined(operator.mul, tuple(centred(v) * factor for v in values), self.weight, at)
            return self._joined(operator.add, scaled, self.bias, at)

        write(results)

    def _joined(self, op: Callable[..., Any], values: tuple[Any, ...], source: Any, at: int) -> tuple[Any, ...]:
        if source is None:
            return values
        others = load_vector(source, at, len(values))
        return tuple(op(values[k], self.working(others[k])) for k in range(len(values)))


def _normalize(call: LibraryCall, rule: Any, element: Scalar, length: int, inner: int, out: Any) -> Any:
    source = call.inputs[0]
    sink = call.output(out, source.shape, element, in_place=source)
    if source.size:
        normalize(rule, flattened(source), flat_output(sink), length, inner, call.device)
    return call.finish(sink)


@library_call
def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """`exp(x)`, divided by its sum along the axis. Large values don't overflow, and `-inf` gives 0."""
    call = LibraryCall({"x": x}, out)
    (source,) = call.inputs
    element = float_element(source, "x")
    _, length, inner = around(source.shape, checked_axis(axis, len(source.shape)))
    return _normalize(call, _Softmax(working_type(element)), element, length, inner, out)


def _normalized_shape(given: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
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


def _norm(x: Any, normalized_shape: Any, affine: dict[str, Any], eps: Any, is_centred: bool, out: Any) -> Any:
    given = {name: data for name, data in affine.items() if data is not None}
    call = LibraryCall(dict(zip(("x", *given), together((x, *given.values())), strict=True)), out)
    source, *others = call.inputs
    element = float_element(source, "x")
    working, shape = working_type(element), _normalized_shape(normalized_shape, source.shape)
    flat = {}
    for name, other in zip(given, others, strict=True):
        float_element(other, name)
        if other.shape != shape:
            raise ValueError(f"{name} has shape {other.shape}, but the normalized_shape is {shape}")
        flat[name] = flattened(other)
    eps = real_number(np.finfo(working.dtype).eps if eps is None else eps, "eps", working)
    rule = _Norm(working, is_centred, eps, flat.get("weight"), flat.get("bias"))
    return _normalize(call, rule, element, math.prod(shape), 1, out)


@library_call
def layer_norm(
    x: Any, normalized_shape: Any = None, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axes, by default the last one."""
    return _norm(x, normalized_shape, {"weight": weight, "bias": bias}, eps, True, out)


@library_call
def rms_norm(
    x: Any, normalized_shape: Any = None, weight: Any = None, eps: float | None = None, *, out: Any = None
) -> Any:
    """`x / sqrt(mean(x ** 2) + eps) * weight` over the last axes, by default the last one."""
    return _norm(x, normalized_shape, {"weight": weight}, eps, False, out)
