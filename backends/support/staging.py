"""Transfers in chunks, through reused buffers, so that the host copies one while the device moves another."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Protocol

import numpy as np

from shoal.backends.interface import Buffer, Part

SMALL_BYTES = 64 << 10
_SMALL_UPLOADS = 32  # that may be queued before the next has to wait
_CHUNK_BYTES = 16 << 20
_CHUNKS = 3
_BYTES_PER_COPIER = 2 << 20
_COPIERS = min(4, (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) // 2)


class UploadSlot(Protocol):
    def send(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """Waits until the slot is free, fills it, and starts the copy to `buffer`."""


class DownloadSlot(Protocol):
    def request(self, parts: Sequence[Part]) -> None:
        """Starts copying the parts here, end to end. An earlier request may have been abandoned by Ctrl-C."""

    def collect(self, parts: Sequence[Part]) -> None:
        """Waits for those copies, and fills the parts with their bytes."""


class Staging:
    """Slots are made on first use, by functions that take their size."""

    def __init__(self, upload_slot: Callable[[int], UploadSlot], download_slot: Callable[[int], DownloadSlot]) -> None:
        self._upload_slot = cache(lambda size, index: upload_slot(size))
        self._download_slot = cache(lambda size, index: download_slot(size))
        self._small_slot = self._chunk_slot = 0

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        data = data.cast("B")
        if len(data) <= SMALL_BYTES:
            self._small_slot = (self._small_slot + 1) % _SMALL_UPLOADS
            self._upload_slot(SMALL_BYTES, self._small_slot).send(buffer, offset, data)
            return
        for start in range(0, len(data), _CHUNK_BYTES):
            self._chunk_slot = (self._chunk_slot + 1) % _CHUNKS
            slot = self._upload_slot(_CHUNK_BYTES, self._chunk_slot)
            slot.send(buffer, offset + start, data[start : start + _CHUNK_BYTES])

    def read_all(self, parts: Sequence[Part]) -> None:
        size = 0
        for _, _, into in parts:
            size += into.nbytes
        if size <= SMALL_BYTES:
            slot = self._download_slot(SMALL_BYTES, 0)
            slot.request(parts)
            slot.collect(parts)
            return
        chunks = (
            [(buffer, offset + start, into.cast("B")[start : start + _CHUNK_BYTES])]
            for buffer, offset, into in parts
            for start in range(0, into.nbytes, _CHUNK_BYTES)
        )
        requested: deque[tuple[DownloadSlot, list[Part]]] = deque()
        for index, chunk in enumerate(chunks):
            if len(requested) == _CHUNKS:
                slot, earlier = requested.popleft()
                slot.collect(earlier)
            slot = self._download_slot(_CHUNK_BYTES, index % _CHUNKS)
            slot.request(chunk)
            requested.append((slot, chunk))
        for slot, chunk in requested:
            slot.collect(chunk)


def copy_out(staged: memoryview, parts: Sequence[Part]) -> None:
    """Fills the parts from bytes that lie end to end."""
    start = 0
    for _, _, into in parts:
        end = start + into.nbytes
        copy_bytes(into.cast("B"), staged[start:end])
        start = end


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPIERS - 1, "shoal-copy")


def copy_bytes(target: memoryview, source: memoryview) -> None:
    """Copies between views of equal length. One core can't keep up with the bus, so several share a long copy."""
    if len(source) < 2 * _BYTES_PER_COPIER or _COPIERS < 2:
        target[:] = source
        return
    count = min(_COPIERS, len(source) // _BYTES_PER_COPIER)
    targets, sources = (np.array_split(np.frombuffer(view, np.uint8), count) for view in (target, source))
    started: list[Future[None]] = []
    try:
        for to, chunk in zip(targets[1:], sources[1:], strict=True):
            try:
                started.append(_copiers().submit(np.copyto, to, chunk))
            except RuntimeError:  # the interpreter is exiting, or has no thread to spare
                np.copyto(to, chunk)
        np.copyto(targets[0], sources[0])
    finally:
        wait(started)
