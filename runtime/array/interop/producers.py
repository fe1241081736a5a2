"""What PyTorch and CuPy say of their CUDA tensors beyond DLPack. Neither is imported here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple


class Producer(NamedTuple):
    """A library that queues its work on a current stream, and reuses a tensor's memory in that stream's order."""

    current_stream: Callable[[int], int]  # on the GPU with this number
    allocation: Callable[[Any], tuple[int, int]]  # the address and size of the memory that a tensor is a view of
    fingerprint: Callable[[Any], Hashable]  # equal for tensors that DLPack describes alike; None if it might refuse


def _torch_allocation(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


def _torch_fingerprint(tensor: Any) -> Hashable:
    if not tensor.is_cuda or tensor.is_sparse or tensor.requires_grad or tensor.is_neg() or tensor.is_conj():
        return None
    return tensor.data_ptr() or ~tensor.get_device(), tensor.shape, tensor.stride(), tensor.dtype


def _cupy_fingerprint(array: Any) -> Hashable:
    return array.data.ptr or ~array.device.id, array.shape, array.strides, array.dtype


@functools.lru_cache(256)
def producer_of(kind: type) -> Producer | None:
    """The library whose tensors have this type, if it is one of the two and was built for CUDA."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(kind, getattr(torch, "Tensor", ())) and torch.version.cuda:
        # The public `current_stream` builds an object, which takes longer than a launch.
        return Producer(torch._C._cuda_getCurrentRawStream, _torch_allocation, _torch_fingerprint)
    if cupy and issubclass(kind, getattr(cupy, "ndarray", ())) and not cupy.cuda.runtime.is_hip:
        return Producer(
            lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr,
            lambda array: (array.data.mem.ptr, array.data.mem.size),
            _cupy_fingerprint,
        )
    return None


def current_stream_owner() -> object:
    """What keeps the current stream in being. CuPy destroys its streams, and PyTorch doesn't."""
    cupy = sys.modules.get("cupy")
    return cupy.cuda.get_current_stream() if cupy else None
