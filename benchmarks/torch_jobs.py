"""A kernel on PyTorch's CUDA tensors, between two of its operations, beside the same kernel in Triton."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal import Device, UnsupportedError
from shoal.bench.cuda import gpu_module
from shoal.bench.jobs import BenchmarkJob, Contender, NoPeerError, reals, register
from shoal.bench.kernel_jobs import saxpy

_TRITON_BLOCK = 1024


def _between_operations(launch: Callable[[Any, Any], object], inputs: tuple[Any, ...]) -> Contender:
    torch = gpu_module("torch")
    x, y = (torch.tensor(data, device="cuda") for data in inputs)

    def run() -> None:
        x.add_(1)
        launch(x, y)
        y.mul_(0.5)

    return Contender(run, torch.cuda.synchronize, lambda: [y.cpu().numpy()])


def _ours(device: Device, *inputs: Any) -> Contender:
    size = len(inputs[0])

    def launch(x: Any, y: Any) -> None:
        with device:
            saxpy[size](2.0, x, y)

    try:
        return _between_operations(launch, inputs)
    except NoPeerError as error:
        raise UnsupportedError(str(error)) from None


def _triton(*inputs: Any) -> Contender:
    try:
        from shoal.bench import triton_peers
    except ImportError as error:
        raise NoPeerError(f"Triton can't be used: {error}") from None
    size = len(inputs[0])
    grid = (-(-size // _TRITON_BLOCK),)
    return _between_operations(lambda x, y: triton_peers.saxpy[grid](2.0, x, y, size, _TRITON_BLOCK), inputs)


for _name, _size in (("torch_small", 1 << 10), ("torch_large", 1 << 24)):
    register(
        BenchmarkJob(
            _name,
            lambda n: [reals(n), reals(n, 1)],
            _ours,
            lambda x, y: [(2 * (x + 1) + y) / 2],
            _triton,
            "Triton",
            "torch",
            size=_size,
            accumulates=True,
        )
    )
