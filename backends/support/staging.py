"""Transfers in chunks, through reused buffers, so that the host copies one while the device moves another."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Protocol

import numpy as np

from shoal.backends.interface import Buffer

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
    def request(self, buffer: Buffer, offset: int, size: int) -> None:
        """Starts the copy from `buffer`. An earlier request may have been abandoned by Ctrl-C."""

    def collect(self, into: memoryview) -> None:
        """Waits for that copy, and hands over its bytes."""


class Staging:
    """Slots are made on first use, by functions that take their size."""

    def __init__(self, upload_slot: Callable[[int], UploadSlot], download_slot: Callable[[int], DownloadSlot]) -> None:
        self._upload_slot = cache(lambda size, index: upload_slot(size))
        self._download_slot = cache(lambda size, index: download_slot(size))
        self._small_turn = self._chunk_turn = 0

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        data = data.cast("B")
        if len(data) <= SMALL_BYTES:
            self._small_turn = (self._small_turn + 1) % _SMALL_UPLOADS
            self._upload_slot(SMALL_BYTES, self._small_turn).send(buffer, offset, data)
            return
        for start in range(0, len(data), _CHUNK_BYTES):
            self._chunk_turn = (self._chunk_turn + 1) % _CHUNKS
            slot = self._upload_slot(_CHUNK_BYTES, self._chunk_turn)
            slot.send(buffer, offset + start, data[start : start + _CHUNK_BYTES])

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        into = into.cast("B")
        if len(into) <= SMALL_BYTES:
            slot = self._download_slot(SMALL_BYTES, 0)
            slot.request(buffer, offset, len(into))
            slot.collect(into)
            return
        requested: deque[tuple[DownloadSlot, memoryview]] = deque()
        for index, start in enumerate(range(0, len(into), _CHUNK_BYTES)):
            if len(requested) == _CHUNKS:
                slot, piece = requested.popleft()
                slot.collect(piece)
            slot, piece = self._download_slot(_CHUNK_BYTES, index % _CHUNKS), into[start : start + _CHUNK_BYTES]
            slot.request(buffer, offset + start, len(piece))
            requested.append((slot, piece))
        for slot, piece in requested:
            slot.collect(piece)


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPIERS - 1, "shoal-copy")


def copy_bytes(target: memoryview, source: memoryview) -> None:
    """Copies between views of equal length. One core can't keep up with the bus, so several share a long copy."""
    count = min(_COPIERS, len(source) // _BYTES_PER_COPIER)
    if count < 2:
        target[:] = source
        return
    targets, sources = (np.array_split(np.frombuffer(view, np.uint8), count) for view in (target, source))
    started: list[Future[None]] = []
    try:
        for to, piece in zip(targets[1:], sources[1:], strict=True):
            try:
                started.append(_copiers().submit(np.copyto, to, piece))
            except RuntimeError:  # the interpreter is exiting, or has no thread to spare
                np.copyto(to, piece)
        np.copyto(targets[0], sources[0])
    finally:
        wait(started)
