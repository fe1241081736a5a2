"""Library calls on CUDA tensors. On a device in CUDA's own context, each becomes an `Array` in the same memory."""

from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from shoal.backends.interface import Place
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.dlpack import Tensor, of_producer
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor
from shoal.runtime.array.interop.producers import producer_of
from shoal.runtime.array.layout import Shape
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import any_on_device, run_as_call
from shoal.runtime.device.pytorch import is_torch_tensor
from shoal.runtime.jit.foreign_arguments import device_for, in_place, replaced
from shoal.runtime.jit.specializations import devices_in, first_captured_array

_MAX_KNOWN = 1024

_known: dict[Hashable, tuple[Place, int, np.dtype[Any], Shape, Shape]] = {}  # the first fields of a `Tensor`


def call_with_tensors(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Runs a library function as one call. An argument that it returns, such as `out`, comes back as it was given."""
    values = (*args, *named.values())
    given = {id(value): value for value in _cuda_tensors_in(values)}
    tensors = _described(given)
    if tensors:
        for name, value in named.items():
            if "out" in name.split("_") and not all(tensors[id(item)].is_writable for item in _cuda_tensors_in(value)):
                raise ValueError(f"{name} is read-only")
        captured = [
            array for value in values if isinstance(value, FunctionType) for array in first_captured_array(value)
        ]
        found = find_device(named["device"]) if named.get("device") else next(devices_in([*values, *captured]), None)

        def run(arrays: dict[int, Array]) -> Any:
            keywords = dict(zip(named, replaced(tuple(named.values()), arrays), strict=True))
            result = run_as_call(False, function, *replaced(args, arrays), **keywords)
            return replaced(result, {id(array): given[key] for key, array in arrays.items()})

        if call := in_place(run, tensors, device_for(tensors, found)):
            return call()
    return run_as_call(not any_on_device(values), function, *args, **named)


def _described(given: dict[int, Any]) -> dict[int, Tensor]:
    """Nothing, if one is refused: the function then meets the same error, and can name its argument."""
    try:
        return {key: _tensor_of(value) for key, value in given.items()}
    except TypeError:
        return {}


def _tensor_of(data: Any) -> Tensor:
    """`of_producer`, which goes through DLPack only once for each fingerprint."""
    tensor_type: type = type(data)
    producer = producer_of(tensor_type)
    if not producer or (fingerprint := producer.fingerprint(data)) is None:
        return of_producer(data)
    if (known := _known.get(fingerprint)) is None:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        found = of_producer(data)
        known = _known[fingerprint] = found.place, found.address, found.dtype, found.shape, found.strides
    return Tensor(*known, True, data, data if is_torch_tensor(data) else None, producer.current_stream(known[0][1]))


def _cuda_tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _cuda_tensors_in(item)
    elif is_cuda_tensor(value):
        yield value
