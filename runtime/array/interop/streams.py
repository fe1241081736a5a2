"""Queuing a device's commands on another library's CUDA stream, which that library may be capturing into a graph."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from shoal.backends.interface import DEFAULT_STREAM, SharingStreams
from shoal.runtime.array.interop.producers import current_stream_owner
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, active_hooks, attach

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

_DLPACK_LEGACY_STREAM = 1

# What captured graphs use. Nothing says when their owners drop them, so it is kept for good.
_captured: dict[int, object] = {}


def streams_of(device: Device) -> SharingStreams | None:
    """None unless the device runs in CUDA's own context."""
    sharing = device._context.driver.sharing
    return sharing if isinstance(sharing, SharingStreams) else None


def stream_from_dlpack(stream: int | None) -> int:
    return DEFAULT_STREAM if stream is None or stream == _DLPACK_LEGACY_STREAM else stream


class OnStream:
    """Within the block, this thread's commands go to a stream, and are ordered both ways with any `others`.

    If the stream is being captured, they go on joining the capture after the block, until it ends.
    """

    __slots__ = ("_device", "_others", "_outer", "_sharing", "_stream", "is_captured")

    def __init__(self, device: Device, sharing: SharingStreams, stream: int, others: Collection[int] = ()) -> None:
        self._device, self._sharing, self._stream, self._others = device, sharing, stream, others

    def __enter__(self) -> OnStream:
        device, sharing = self._device, self._sharing
        with device._context.lock:
            device._error_buffer.take_over()
            self.is_captured = sharing.is_captured(self._stream)
            if self.is_captured:
                _join_capture(device, sharing)
                self._others = [other for other in self._others if sharing.is_captured(other)]
            self._outer = sharing.enter(self._stream, self.is_captured)
            try:
                for other in self._others:
                    sharing.wait_for(other)
            except BaseException:
                sharing.leave(self._outer)
                raise
        return self

    def __exit__(self, *error: object) -> None:
        with self._device._context.lock:
            try:
                for other in self._others:
                    self._sharing.hold_back(other)
            finally:
                self._sharing.leave(self._outer)


def meet(device: Device, sharing: SharingStreams, stream: int) -> None:
    """Orders the device's commands and the stream's: what either is given from now on follows all that both have."""
    with OnStream(device, sharing, stream) as block, device._context.lock:
        sharing.hold_back(stream)
        if not block.is_captured:
            release_dropped(device, sharing)


def release_dropped(device: Device, sharing: SharingStreams) -> None:
    """Lets go of shared memory that its last user has dropped. The caller holds the lock, and isn't capturing."""
    if device._context.deferred_releases:
        device._context.release_deferred()
    sharing.collect()


def keep_until_done(sharing: SharingStreams, owner: object) -> None:
    """Keeps another library from reusing memory that queued commands still use. The caller holds the lock."""
    if sharing.is_captured():
        _captured[id(owner)] = owner
    else:
        sharing.keep(owner)


def _join_capture(device: Device, sharing: SharingStreams) -> None:
    if any(isinstance(hook, _CaptureHook) and hook.device is device and hook.is_recording for hook in active_hooks()):
        return
    # These belong before the capture, in which they would not run.
    device._context.deferred.flush()
    device._error_buffer.buffer()
    _CaptureHook(device, sharing)


class _CaptureHook(CommandHook):
    """Keeps the buffers and programs of captured commands. Nothing says when a capture ends, so it asks each time."""

    def __init__(self, device: Device, sharing: SharingStreams) -> None:
        self.device = device
        self._sharing = sharing
        self._thread = threading.get_ident()
        self._stream_owner = current_stream_owner()  # held, so that the stream outlives this hook
        self._scope = attach(self)

    @property
    def is_recording(self) -> bool:  # type: ignore[override]
        if threading.get_ident() != self._thread:  # which has a copy of the capturing thread's context
            return False
        if self._sharing.is_captured():
            return True
        self._scope.end()
        return False

    def involves_host(self, what: str) -> None:
        if self.is_recording:
            raise ValueError(f"{what} can't be captured in a CUDA graph, which never involves the host")

    def waited(self) -> None:
        self.involves_host("a wait")

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        if self.is_recording and device._context is self.device._context:
            kept = [storage for storage in issued.storages if not storage.is_foreign]
            _captured.update({id(each): each for each in (*kept, getattr(issued.command, "program", None))})
            if issued.build and issued.build.reports:
                device._error_buffer.watch_always()
