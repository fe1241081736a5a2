"""A recording with a private memory pool, as PyTorch gives a CUDA graph, so that its temporaries share buffers.

`record` keeps every storage that a command touches. Here an array that the block allocates only *borrows* its buffer
from a storage of the pool, which is what the commands name, and a later array may borrow it once the first is gone.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, cast

from shoal.backends.interface import Buffer
from shoal.dsl.arguments import StoredArray
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.recording import Recorder, Recording

_MAX_EXCESS = 4  # a loan is at most this many times the size that is needed


class _Loan:
    """Stands where a storage has its pool's list of returns, and keeps the lender alive."""

    def __init__(self, lender: Storage, idle: list[Storage]) -> None:
        self.lender, self._idle = lender, weakref.ref(idle)

    def append(self, returned: tuple[int, Buffer]) -> None:
        if (idle := self._idle()) is not None:
            idle.append(self.lender)


class _IdleList(list[Storage]):
    """A list that can be weakly referenced."""


def _lender(storage: Storage) -> Storage:
    loan: object = getattr(storage, "_returns", None)
    return loan.lender if isinstance(loan, _Loan) else storage


class _PoolingRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.involved_host = False
        self._idle = _IdleList()

    def allocated(self, storage: Storage, size: int) -> None:
        context = storage.device._context
        with context.lock:
            own = Storage(storage.device, storage.buffer, storage.size, storage._returns)
            fitting = [each for each in self._idle if storage.size <= each.size <= _MAX_EXCESS * storage.size]
            lender = min(fitting, key=lambda each: each.size, default=own)
            if lender is not own:
                self._idle.remove(lender)
                context.driver.recycle(lender.buffer)
            storage.buffer, storage._returns = (
                lender.buffer,
                cast("list[tuple[int, Buffer]]", _Loan(lender, self._idle)),
            )
        super().allocated(lender, size)

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        if launch := issued.launch:
            storages = {memory: _lender(storage) for memory, storage in launch.storages.items()}
            launch = launch._replace(storages=storages, relaunch=None)
        super().issued(device, issued._replace(storages=tuple(map(_lender, issued.storages)), launch=launch), clock)

    # What only an export needs would keep the arrays alive, so these three note nothing.
    def discarded(self, array: StoredArray) -> None:
        pass

    def substitute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def evaluating(self, computation: object) -> Any:
        return contextlib.nullcontext()

    def involves_host(self, what: str) -> None:
        self.involved_host = True


class PooledRecording(Recording):
    """Of the arrays made in the block, only those that outlive it hold their values. It can't be exported.

    Uploads and read-backs are allowed, but the recording is then of no use: see `involved_host`.
    """

    _recorder: _PoolingRecorder

    def __init__(self) -> None:
        super().__init__()
        self._recorder = _PoolingRecorder()

    @property
    def involved_host(self) -> bool:
        return self._recorder.involved_host

    @property
    def nbytes(self) -> int:
        """The size of its pool."""
        return sum(storage.size for storage in self._recorder.fresh)
