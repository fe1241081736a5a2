"""The norms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.operators.reductions import average, total
from shoal.onnx.operators.registry import operator
from shoal.onnx.tensors import Tensor, as_array, as_tensor, converted, sliced, widened
from shoal.stdlib import nn
from shoal.stdlib.core.shapes import checked_axis


def _normalized(x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int, eps: float, centres: bool) -> Tensor:
    """Over the axes from `axis` on. The kernel applies a scale and a bias that have just those."""
    shape = x.shape[checked_axis(axis, x.ndim) :]
    if any(each is not None and each.shape != shape for each in (scale, bias)):
        result = _normalized(widened(x), None, None, axis, eps, centres)
        result = result if scale is None else result * widened(scale)
        return converted(result if bias is None else result + widened(bias), x.dtype)
    weight, offset = (None if each is None else as_array(each) for each in (scale, bias))
    if centres:
        return as_tensor(nn.layer_norm(as_array(x), shape, weight, offset, eps))
    result = as_tensor(nn.rms_norm(as_array(x), shape, weight, eps))
    return result if bias is None else result + bias


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    result = _normalized(x, scale, bias, axis, epsilon, centres=True)
    if outputs == 1:
        return (result,)
    mean, variance = _moments(converted(x, np.float32), tuple(range(checked_axis(axis, x.ndim), x.ndim)))
    return result, mean, 1 / np.sqrt(variance + epsilon)


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return converted(_normalized(x, scale, None, axis, epsilon, centres=False), scale.dtype)


@operator("shoal.Norm")
def fused_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, axes: list[int], epsilon: float, centres: bool
) -> Any:
    """Layer norm, or RMS norm. It declines unless the axes are the last ones."""
    first = x.ndim - len(axes)
    if sorted(normalize_axis_tuple(axes, x.ndim)) != [*range(first, x.ndim)]:
        return NotImplemented
    return _normalized(x, scale, bias, first, epsilon, centres)


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = average(x, axes)
    return mean, average((x - mean) ** 2, axes)


@operator("BatchNormalization", since=7)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    if outputs > 1 and not training_mode:
        raise UnsupportedError("BatchNormalization gives statistics only with training_mode, from opset 14 on")
    channels, running = x[:, None] if x.ndim == 1 else x, []
    if training_mode:
        found = [each.reshape(-1) for each in _moments(widened(channels), (0, *range(2, x.ndim)))]
        for old, new in zip((mean, variance), found, strict=True):
            running.append(converted(old * momentum + new * (1 - momentum), old.dtype))
        mean, variance = found
    result = nn.batch_norm(channels, mean, variance, scale, bias, eps=epsilon)
    return as_tensor(result).reshape(x.shape), *running


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return group_norm(x, scale, bias, epsilon=epsilon, num_groups=x.shape[1])


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if len(scale) == num_groups != x.shape[1]:  # as in opset 18
        scale, bias = (np.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return as_tensor(nn.group_norm(as_array(x), num_groups, as_array(scale), as_array(bias), epsilon))


@operator("LpNormalization", widens=True)
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = total(abs(x) ** p, (checked_axis(axis, x.ndim),)) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


@operator("MeanVarianceNormalization", widens=True)
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3)) -> Tensor:
    """ONNX's own function has an `f32` epsilon, which suits no other type."""
    mean, variance = _moments(x, normalize_axis_tuple(axes, x.ndim))
    result: Tensor = (x - mean) / (np.sqrt(variance) + 1e-9)
    return result


@operator("LRN", widens=True)
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    sums = functools.reduce(np.add, [sliced(squares, 1, k, k + x.shape[1]) for k in range(size)])
    result: Tensor = x / (bias + alpha / size * sums) ** beta
    return result
