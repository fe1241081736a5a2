"""Weights on the default device, in a chosen precision, and the types that go with each precision."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import shoal
from shoal import Array, f16, f32, nn

from .tensors import LazyTensors, Tensor, Tensors

PRECISIONS = ("f32", "f16", "bf16", "int8", "int4")

Matrix = Array | nn.Quantized


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def float_type(precision: str) -> type[np.floating]:
    """The type of float weights, and of cached keys and values."""
    return f16 if precision.startswith("int") else getattr(shoal, precision)


def operand_type(precision: str) -> type[np.floating]:
    """The type of the activations in a product of many rows. Only tensor cores gain from a narrow one."""
    return float_type(precision) if "matrix" in shoal.device().features else f32


def outer_precision(precision: str) -> str:
    """The precision of the embedding and the output layer, where four bits would cost the most quality."""
    return "int8" if precision == "int4" else precision


def upload(matrix: Tensor, precision: str) -> Matrix:
    weights = shoal.asarray(matrix)
    if precision.startswith("int"):
        return nn.quantize(weights, int(precision[3:]))
    return shoal.asarray(weights.astype(float_type(precision), copy=False))  # now, so that the original is freed


def as_held(tensors: Tensors, precision: str) -> Tensors:
    """The weights as a model of that precision computes with them on the default device, in `f32` on the host."""
    device = shoal.device()

    def rounded(name: str) -> Tensor:
        if (data := tensors[name]).ndim == 2 and "embed_positions" not in name:
            with device:
                data = upload(data, precision if ".layers." in name else outer_precision(precision)).numpy()
        return np.asarray(data, np.float32)

    return LazyTensors(tensors, rounded)


@dataclass(frozen=True)
class Linear:
    weights: Matrix
    bias: Array | None

    @classmethod
    def upload(cls, weights: Tensor, bias: Tensor | None, precision: str) -> Linear:
        return cls(upload(weights, precision), None if bias is None else shoal.asarray(bias, f32))

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        return nn.linear(x, self.weights, self.bias, out=out)
