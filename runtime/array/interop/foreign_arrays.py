"""Recognising other libraries' arrays, without importing those libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal.backends.interface import HOST
from shoal.backends.support import cuda
from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.runtime.array.interop.dataframe_columns import column_values, is_column
from shoal.runtime.array.interop.dlpack import ON_CUDA, Tensor, of_numpy, of_producer
from shoal.runtime.device.pytorch import graph_break

_OWN = (StoredArray, LazyArray, np.ndarray, np.generic, int, float, complex, tuple, list, str, type)


def is_foreign(value: Any) -> bool:
    if isinstance(value, _OWN):
        return False
    if hasattr(value, "__dlpack__") or is_column(value):
        return True
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def is_cuda_tensor(data: object) -> bool:
    return not isinstance(data, _OWN) and hasattr(data, "__dlpack_device__") and _is_on_cuda(data)


@graph_break
def _is_on_cuda(data: Any) -> bool:
    """An Arrow column isn't asked, as its `__dlpack_device__` raises if it has nulls, without saying what to do."""
    return not is_column(data) and data.__dlpack_device__()[0] in ON_CUDA


@graph_break
def as_tensor(data: Any) -> Tensor:
    """Where a NumPy array or a foreign one has its elements."""
    if isinstance(data, np.ndarray):
        return of_numpy(data)
    if is_column(data):
        return of_numpy(column_values(data))
    return of_producer(data) if hasattr(data, "__dlpack__") else of_numpy(np.asarray(memoryview(data)))


def on_host(tensor: Tensor) -> NDArray[Any]:
    """A view of host memory, or a copy of a GPU's."""
    if tensor.place == HOST:
        return tensor.owner if isinstance(tensor.owner, np.ndarray) else tensor.numpy()
    low, high = tensor.extent()
    span, context = np.empty(high - low, np.uint8), cuda.context(tensor.place[1])
    context.synchronize()
    context.copy(of_numpy(span).address, low, high - low)
    return np.ndarray(tensor.shape, tensor.dtype, span, tensor.address - low, tensor.strides)
