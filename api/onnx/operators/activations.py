"""Activation functions, softmax and dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.operators.registry import Known, Operand, operator
from shoal.onnx.tensors import Tensor, along, as_array, as_tensor, converted, elementwise, on_device
from shoal.stdlib import nn
from shoal.stdlib.core.hints import Number
from shoal.stdlib.core.shapes import checked_axis


def _sigmoid(x: Number) -> Any:
    small = math.exp(-x if x >= 0 else x)
    return (small if x < 0 else 1) / (1 + small)


@operator("Sigmoid", widens=True)
def sigmoid(x: Tensor) -> Tensor:
    return elementwise(_sigmoid, x)


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return as_tensor(nn.relu(as_array(x)))


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return as_tensor(nn.gelu(as_array(x), approximate))


@operator("LeakyRelu", widens=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@operator("PRelu", since=7, widens=True)
def parametric_relu(x: Tensor, slope: Operand) -> Tensor:
    return np.where(x < 0, x * slope, x)


@operator("ThresholdedRelu", widens=True)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x > alpha, x, 0)


@operator("Elu", widens=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu", since=6, widens=True)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", widens=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@operator("HardSigmoid", widens=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    clipped: Tensor = np.minimum(np.maximum(alpha * x + beta, 0), 1)
    return clipped


@operator("Softplus", widens=True)
def softplus(x: Tensor) -> Tensor:
    smooth: Tensor = np.logaddexp(x, 0)
    return smooth


@operator("Softsign", widens=True)
def softsign(x: Tensor) -> Tensor:
    bounded: Tensor = x / (1 + abs(x))
    return bounded


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return as_tensor(nn.softmax(as_array(x), axis))


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return as_tensor(nn.log_softmax(as_array(x), axis))


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    positions = on_device(along(axis, x.ndim, np.arange(x.shape[axis])))
    return converted(np.argmax(x, axis, keepdims=True) == positions, x.dtype) if x.size else x


def _as_matrix(x: Tensor, axis: int) -> Tensor:
    """Before opset 13, the softmaxes work on all the axes from `axis` on together."""
    axis = checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Softmax")
def flat_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return softmax(_as_matrix(x, axis)).reshape(x.shape)


@operator("LogSoftmax")
def flat_log_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return log_softmax(_as_matrix(x, axis)).reshape(x.shape)


@operator("Hardmax")
def flat_hardmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return hardmax(_as_matrix(x, axis)).reshape(x.shape)


@operator("Dropout", since=7, runs_on_host=True)
def dropout(
    x: Tensor, ratio: Known | None = None, training_mode: Known | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode and (ratio is None or ratio):
        raise UnsupportedError("Dropout in training mode isn't supported: export the model for inference")
    return x, np.broadcast_to(True, x.shape)
