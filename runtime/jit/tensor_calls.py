"""Library calls on CUDA tensors. On a device in CUDA's own context, each becomes an `Array` in the same memory."""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.dlpack import Tensor, of_producer
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import any_on_device, run_as_call
from shoal.runtime.jit.foreign_arguments import device_for, in_place, replaced
from shoal.runtime.jit.specializations import devices_in, first_captured_array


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
        return {key: of_producer(value) for key, value in given.items()}
    except TypeError:
        return {}


def _cuda_tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _cuda_tensors_in(item)
    elif is_cuda_tensor(value):
        yield value
