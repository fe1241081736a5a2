"""wgpu-native's C interface.

The `wgpu` package supplies the library and its declarations. Its objects are left alone: they are too slow to launch
through, and call the driver from their destructors, which hangs a forked child.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shoal.dsl.diagnostics import DeviceError

try:
    from wgpu.backends.wgpu_native import _ffi
except (ImportError, OSError, RuntimeError) as error:
    raise DeviceError(f"can't load wgpu ({error}): pip install wgpu") from None

ffi: Any = _ffi.ffi
lib: Any = _ffi.lib
NULL = ffi.NULL


def struct(name: str, **fields: Any) -> Any:
    """A pointer to a new `WGPU<name>`. The caller keeps alive whatever its fields point to."""
    return ffi.new(f"WGPU{name} *", fields)


def text(view: Any) -> str:
    return str(ffi.string(view.data, min(view.length, 1 << 30)).decode(errors="replace")) if view.data else ""


def string_view(value: str) -> dict[str, Any]:
    """The fields of a `WGPUStringView`, which own its characters."""
    encoded = value.encode(errors="replace")
    return {"data": ffi.new("char[]", encoded), "length": len(encoded)}


@contextmanager
def quiet_log() -> Iterator[None]:
    """Hides wgpu's warnings about drivers that it looks for in vain, unless the user has asked for more detail."""
    logger = logging.getLogger("wgpu")
    if logger.level >= logging.WARNING:
        lib.wgpuSetLogLevel(lib.WGPULogLevel_Off)
    try:
        yield
    finally:
        _ffi._logger_set_level_callback(logger.level)


class Signal:
    """Collects the statuses of asynchronous calls.

    The callback runs no Python code, in which Ctrl-C would surface and be lost along with the status.
    """

    def __init__(self, kind: str) -> None:
        self.statuses: list[int] = []
        self._callback = ffi.callback("void(int)", self.statuses.append)  # C lets it ignore the later arguments
        callback = ffi.cast(f"WGPU{kind}Callback", self._callback)
        self.info = struct(f"{kind}CallbackInfo", mode=lib.WGPUCallbackMode_AllowProcessEvents, callback=callback)[0]


class Errors:
    """What a device has reported. wgpu returns invalid objects instead of failing, and may abort if they are used."""

    def __init__(self, lose: Callable[[str], DeviceError]) -> None:
        self.reported: list[tuple[int, str]] = []
        self._lose = lose
        self._loss = ""
        self.on_error = ffi.callback("WGPUUncapturedErrorCallback", self._note_error)
        self.on_loss = ffi.callback("WGPUDeviceLostCallback", self._note_loss)

    def _note_error(self, device: Any, kind: int, message: Any, *userdata: Any) -> None:
        report = text(message)
        if "Parent device is lost" in report:  # wgpu calls this a validation error, and not `on_loss`
            self.note_loss(f"WebGPU reports: {' '.join(report.split())}")
        else:
            self.reported.append((kind, report))

    def _note_loss(self, device: Any, reason: int, message: Any, *userdata: Any) -> None:
        self.note_loss(f"WebGPU reports: {text(message).strip()}")

    def note_loss(self, cause: str) -> None:
        self._loss = str(self._lose(cause))
        self.reported.append((lib.WGPUErrorType_Unknown, self._loss))

    def check(self, doing: str) -> None:
        if not self.reported:
            return
        if self._loss:
            raise DeviceError(self._loss)
        kind, message = self.reported[0]
        self.reported.clear()
        error = MemoryError if kind == lib.WGPUErrorType_OutOfMemory else DeviceError
        raise error(f"WebGPU failed to {doing}: {message.strip()}")
