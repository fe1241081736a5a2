"""The 3 x 3 convolutions of ResNet-50's four stages, and a depthwise one, beside cuDNN by way of torch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import shoal
from shoal import Device, nn
from shoal.bench.cuda import with_torch
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, reals, register

_FULL_SIZE, _FULL_BATCH = 1 << 28, 32
_TAPS = 3, 3


def _job(name: str, full_channels: int, side: int, is_depthwise: bool = False) -> None:
    def shapes(n: int) -> list[tuple[int, ...]]:
        """Of the input and the weights. A smaller size has fewer images, and after that fewer channels."""
        images = n * _FULL_BATCH / _FULL_SIZE
        channels = max(8, int(full_channels * math.sqrt(min(images, 1))))
        return [(max(1, int(images)), channels, side, side), (channels, 1 if is_depthwise else channels, *_TAPS)]

    def inputs(n: int) -> Arrays:
        return [reals(math.prod(shape), seed).reshape(shape) - 1.5 for seed, shape in enumerate(shapes(n))]

    def operations(n: int) -> float:
        x, weight = shapes(n)
        return 2 * math.prod(x) * math.prod(weight[1:])

    fields: dict[str, Any] = {"tolerance": 1e-4, "max_element_bytes": 0, "operations": operations}
    register(BenchmarkJob(name, inputs, _ours, _on_host, _cudnn, "cuDNN", "ml", **fields))


def _groups(x: Any, weight: Any) -> int:
    return int(x.shape[1] // weight.shape[1])


def _ours(device: Device, *data: Any) -> Contender:
    x, weight = (shoal.asarray(each, device=device) for each in data)
    groups = _groups(x, weight)
    return allocating(lambda: [nn.conv2d(x, weight, padding=1, groups=groups)], device.synchronize)


def _on_host(x: Any, weight: Any) -> Arrays:
    groups, padded = _groups(x, weight), np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, x.shape[2:], (2, 3))
    patches = windows.reshape(len(x), groups, weight[0].size, -1)
    return [(weight.reshape(groups, -1, weight[0].size) @ patches).reshape(x.shape)]


def _cudnn(*data: Any) -> Contender:
    def convolve(torch: Any, x: Any, weight: Any) -> Arrays:
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
        return [torch.nn.functional.conv2d(x, weight, padding=1, groups=_groups(x, weight))]

    return with_torch(convolve, data)


for _channels, _side in (64, 56), (128, 28), (256, 14), (512, 7):
    _job(f"conv_resnet_{_side}", _channels, _side)
_job("conv_depthwise", 144, 56, is_depthwise=True)
