"""Survives the calls in which wgpu-native aborts the process.

It finds that a device is lost only in a submission or a poll, and it then panics, with no callback beforehand. So those
calls can be handed to a thread of their own. If that one aborts, a handler for SIGABRT keeps it from ever returning,
and the rest of the process carries on. Windows ends a process that panics without any signal, so it has no guard.
"""

import ctypes
import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import NoReturn

_SIGACTION_BYTES = 512  # more than any system's `struct sigaction`
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_handling = threading.Lock()  # held by the guard whose handler is installed


class AbortGuard:
    """`start(call)` runs a call on the guard's thread, and `join` waits for all that were started.

    `start` runs no Python code in the caller's thread, so Ctrl-C can't come between the caller's bookkeeping and it.
    """

    def __init__(self, on_abort: Callable[[], object]) -> None:
        self._on_abort = on_abort
        self._libc = ctypes.CDLL(None)
        self._handler = _Handler(self._handle_abort)
        self._displaced = ctypes.create_string_buffer(_SIGACTION_BYTES)
        self._calls: SimpleQueue[Callable[[], object] | _Joiner] = SimpleQueue()
        self.start: Callable[[Callable[[], object]], None] = self._calls.put
        self._thread = threading.Thread(target=self._serve, name="shoal-webgpu", daemon=True)
        self._thread.start()

    def join(self) -> None:
        joiner = _Joiner()
        self._calls.put(joiner)
        joiner.waiting.acquire()

    def _serve(self, has_aborted: bool = False) -> NoReturn:
        while True:
            call = self._calls.get()
            if isinstance(call, _Joiner):
                call.waiting.release()
            elif not has_aborted:
                with _handling:
                    self._libc.sigaction(signal.SIGABRT, None, self._displaced)
                    self._libc.signal(signal.SIGABRT, self._handler)
                    call()
                    self._libc.sigaction(signal.SIGABRT, self._displaced, None)

    def _handle_abort(self, number: int) -> None:
        self._libc.sigaction(number, self._displaced, None)
        if threading.get_ident() == self._thread.ident:  # for any other, `abort` goes on to end the process
            _handling.release()
            self._on_abort()
            self._serve(has_aborted=True)


class _Joiner:
    def __init__(self) -> None:
        self.waiting = threading.Lock()
        self.waiting.acquire()
