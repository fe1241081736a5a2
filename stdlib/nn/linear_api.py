"""Linear layers, on float or quantised weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.dsl.language import global_id
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import public_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import asarray, empty
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike
from shoal.stdlib.core.operands import LibraryCall, flat_output
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import Broadcast, Constant, Input, View, converted
from shoal.stdlib.nn.calls import also_named
from shoal.stdlib.nn.floats import compute_type, float_element, real_number
from shoal.stdlib.nn.gemv_kernels import FusedNorm, launch_gemv, max_gemv_inputs
from shoal.stdlib.nn.quantization import Quantized, rows_per_piece


class _Store:
    """The `PairConsumer` of `linear`, which adds any bias and stores the sums."""

    def __init__(self, out: Array, bias: Input | None, outputs: int) -> None:
        self.out, self.bias, self.outputs = out, bias, np.int32(outputs)

    def consume(self, i: int, j: int, first: Number, second: Number) -> None:
        self._put(i, j, first)
        if j + 1 < self.outputs:
            self._put(i, j + 1, second)

    def _put(self, i: int, j: int, total: Number) -> None:
        self.out[i * self.outputs + j] = total if self.bias is None else total + type_of(total)(self.bias[j])


class _Consume:
    """The `PairConsumer` of `linear_pairs`: the user's function."""

    def __init__(self, consume: Callable[..., None]) -> None:
        self.consume = consume


def _checked(x: Input, w: Input) -> Scalar:
    """Checks the operands' types and shapes, and gives the result's type."""
    element, weight = float_element(x, "x"), float_element(w, "w")
    if len(w.shape) != 2:
        raise ValueError(f"w must have the shape (out, in), not {w.shape}")
    if x.shape[-1:] != w.shape[1:]:
        raise ValueError(f"x has shape {x.shape}, but w of shape {w.shape} needs a last axis of {w.shape[1]}")
    return weight if weight.size > element.size and not isinstance(w, Quantized) else element


def _check_vector(vector: Input, name: str, length: int, w: Input) -> None:
    float_element(vector, name)
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {vector.shape}, but w of shape {w.shape} needs ({length},)")


@kernel
def _dequantize(w: Any, first_row: int, out: Array) -> None:
    out[global_id(0), global_id(1)] = w[first_row + global_id(0), global_id(1)]


def _by_matmul(x: Input, w: Input, bias: Input | None, out: Array) -> None:
    """For many inputs. Quantised weights are dequantised into scratch memory, some rows at a time."""
    element = out._array_type.element
    result = public_type(element)
    inputs = asarray(x, device=out.device).reshape(-1, w.shape[1])
    (outputs, length), results = w.shape, out.reshape(len(inputs), w.shape[0])

    def multiply(weights: Array, first: int) -> None:
        start = np.int32(first)
        add_bias = None if bias is None else lambda total, j: result(total + total.dtype(bias[start + j]))
        matmul(inputs, weights.T, results[:, first : first + len(weights)], epilogue=add_bias)

    if not isinstance(w, Quantized):
        multiply(asarray(w, device=out.device), 0)
        return
    step = rows_per_piece(length * element.size, out.device)
    scratch = empty((min(step, outputs), length), element, device=out.device)
    for first in range(0, outputs, step):
        piece = scratch[: outputs - first]
        _dequantize[piece.shape](w, np.int32(first), piece)
        multiply(piece, first)


@also_named(input="x", weight="w")
@cached_call
def linear(x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, *, out: OutLike | None = None) -> Any:
    """`x @ w.T + bias`. `w` has the shape `(out, in)`, and is dequantised as it is read if it comes from `quantize`."""
    x, w, bias = together((x, w, bias))
    call = LibraryCall({"x": x, "w": w} if bias is None else {"x": x, "w": w, "bias": bias}, out)
    if isinstance(w, Quantized):
        call.on_host = not isinstance(x, Array | View) and not isinstance(bias, Array | View)
    inputs, weights = call.inputs[:2]
    biases = None if bias is None else call.inputs[2]
    element = _checked(inputs, weights)
    outputs, length = weights.shape
    if biases is not None:
        _check_vector(biases, "bias", outputs, weights)
    output = cast("Array", call.output(out, (*inputs.shape[:-1], outputs), element))
    if not length:
        filler = (
            Constant(np.float32(0), output.shape, compute_type()) if biases is None else Broadcast(biases, output.shape)
        )
        write_output(output, converted(filler, element), call.device)
    elif inputs.size // length > max_gemv_inputs(weights, call.device):
        _by_matmul(inputs, weights, biases, output)
    elif output.size:
        store = _Store(cast("Array", flat_output(output)), biases, outputs)
        launch_gemv(inputs, weights, None, store, compute_type(element), call.device)
    return call.finish(output)


@library_call
def linear_pairs(
    x: ArrayLike, w: ArrayLike, consume: Callable[..., None], *, rms_weight: ArrayLike | None = None, eps: float = 1e-6
) -> None:
    """Computes `y = linear(x, w)` without storing it, and calls `consume(i, j, y[i, j], y[i, j + 1])` for even `j`.

    With `rms_weight`, `x` first goes through `rms_norm`. It is all one launch, so `consume` must not write to `x`.
    """
    if not callable(consume):
        raise TypeError(f"consume must be a function, not {type(consume).__name__}")
    call = LibraryCall(
        {"x": x, "w": w} if rms_weight is None else {"x": x, "w": w, "rms_weight": rms_weight}, None, (consume,)
    )
    inputs, weights = call.inputs[:2]
    gains = None if rms_weight is None else call.inputs[2]
    compute = compute_type(_checked(inputs, weights))
    outputs, length = weights.shape
    if outputs % 2 or not length:
        raise ValueError(f"w must have an even number of rows and at least one column, not the shape {weights.shape}")
    if gains is not None:
        _check_vector(gains, "rms_weight", length, weights)
    norm = None if gains is None else FusedNorm(gains, real_number(eps, "eps", compute))
    if outputs and inputs.size:
        launch_gemv(inputs, weights, norm, _Consume(consume), compute, call.device)
