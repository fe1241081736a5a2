"""CUDA's driver API, through NVIDIA's bindings. Each function gives a tuple: its status, and then its results."""

from typing import Any

from cuda.bindings import driver as cu

from shoal.dsl.diagnostics import DeviceError

__all__ = ["CudaContext", "call", "cu", "unpack"]


def unpack(returned: tuple[Any, ...], doing: str) -> Any:
    """The result of a call, if it has one. `doing` completes "CUDA failed to"."""
    if status := returned[0]:
        error = MemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise error(f"CUDA failed to {doing}: {status.name}")
    return returned[1] if len(returned) > 1 else None


def call(doing: str, function: Any, *arguments: object) -> Any:
    """Calls a function that needs no context."""
    return unpack(function(*arguments), doing)


class CudaContext:
    """A GPU's primary context, which PyTorch, CuPy and JAX all use."""

    def __init__(self, device: object, ordinal: int) -> None:
        self.handle = call("open the GPU", cu.cuDevicePrimaryCtxRetain, device)
        self._address = int(self.handle)
        self._is_default = ordinal == 0

    def attempt(self, function: Any, *arguments: object) -> Any:
        """What a function returns in this context.

        Other libraries take the thread's context for their current GPU, so it is left as it was. Only the first GPU's,
        which they would choose too, stays on a thread that had none.
        """
        current = int(cu.cuCtxGetCurrent()[1] or 0)
        if current == self._address:
            return function(*arguments)
        call("enter its context", cu.cuCtxPushCurrent, self.handle)
        try:
            return function(*arguments)
        finally:
            if current or not self._is_default:
                cu.cuCtxPopCurrent()

    def call(self, doing: str, function: Any, *arguments: object) -> Any:
        return unpack(self.attempt(function, *arguments), doing)

    def call_now(self, doing: str, function: Any, *arguments: object) -> Any:
        """As `call`, for what another library's graph capture would refuse since it takes effect at once."""
        exchange = cu.cuThreadExchangeStreamCaptureMode
        mode = call(doing, exchange, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            return self.call(doing, function, *arguments)
        finally:
            exchange(mode)
