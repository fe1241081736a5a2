"""The device context: an open driver, with the lock, memory pool and programs that its device's variants share."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from shoal.backends.interface import Buffer, Driver, Program, Shader
from shoal.dsl.diagnostics import DeviceError, ShoalError
from shoal.runtime.device.deferral import DeferredQueue
from shoal.runtime.device.memory_pool import Pool, Storage

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

FORKED = (
    "this process was forked from one that had already used a device, and drivers don't survive that: start it with "
    'multiprocessing.get_context("spawn"), or fork before the first use of Shoal'
)
_LOCK_TIMEOUT = 1.0  # seconds to wait for another driver's lock, whose holder may be waiting for ours

_contexts: weakref.WeakSet[DeviceContext] = weakref.WeakSet()
_inherited: list[DeviceContext] = []  # kept for ever, as releasing anything in a forked child can hang


class Releasable(Protocol):
    """A driver's resource whose owner has been garbage collected."""

    @property
    def release(self) -> Callable[[], object]: ...


class DeviceContext:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.lock: Any = threading.RLock()
        self.pool = Pool(driver)
        self.cuda_pool: Pool | None = None  # of buffers that CUDA can see, which are slower
        self.deferred = DeferredQueue()
        self.graphs: dict[object, Any] = {}  # the command graphs of repeated calls, each in a `CacheEntry`
        self.library_builds: dict[Hashable, bool] = {}  # the library's kernels, and whether each is ready
        self.relocations = 0  # how often a storage has been given another buffer, which outdates recordings
        self.listings = 0  # how often a range of memory has been listed as shared with another library
        self.is_inherited = False  # from the parent of a forked process, and so unusable
        self.deferred_releases: list[Releasable] = []  # queued by finalizers, which may call no driver
        self._programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()
        self._is_compiler_started = False
        _contexts.add(self)

    def allocate(self, device: Device, size: int, pool: Pool | None = None) -> Storage:
        pool = pool or self.pool
        return Storage(device, self.take_buffer(size, pool), size, pool.returns)

    def take_buffer(self, size: int, pool: Pool) -> Buffer:
        """Takes a buffer from the pool. If memory runs out, this frees all that is idle and tries once more."""
        try:
            with self.lock:
                return pool.take(size)
        except MemoryError:
            gc.collect()
            for context in list(_contexts):  # several drivers may share one GPU's memory
                context._try_trim()
        with self.lock:
            self.trim()
            return pool.take(size)

    def program(self, shader: Shader) -> Program:
        """Compiles the shader, unless a program with the same source is in use."""
        from shoal.runtime.device.disk_cache import SHADERS

        key = _program_key(shader)
        with self.lock:
            program = self._programs.get(key)
            if program is None:
                program = self.driver.compile(shader, SHADERS)
                if shader.source:
                    self._programs[key] = program
            return program

    def precompile(self, shader: Shader) -> None:
        """Shortens a later `program`, which is left to report any failure. It takes no lock."""
        from shoal.runtime.device.disk_cache import SHADERS

        if _program_key(shader) not in self._programs:
            with contextlib.suppress(ShoalError, MemoryError):
                self.driver.precompile(shader, SHADERS)

    def expect_compilation(self) -> None:
        """The first time, has a thread start a GPU's compiler, which then loads while the front end is at work."""
        if self.driver.target.kind == "gpu" and not self._is_compiler_started and not self.is_inherited:
            self._is_compiler_started = True
            with contextlib.suppress(RuntimeError):  # no thread can start at exit, and none is needed
                threading.Thread(target=self._start_compiler, name="shoal compiler start").start()

    def _start_compiler(self) -> None:
        with contextlib.suppress(ShoalError, MemoryError):  # which the compilation itself will report
            self.driver.start_compiler()

    def release_deferred(self) -> None:
        """Releases what finalizers have queued. The caller holds the lock."""
        while self.deferred_releases:
            left = self.deferred_releases.pop()  # held, with all that it keeps, until it is released
            left.release()
            del left
        self.pool.collect()
        if self.cuda_pool:
            self.cuda_pool.collect()

    def trim(self) -> None:
        """Frees every idle buffer. The caller holds the lock."""
        self.graphs.clear()  # with the scratch memory that they keep
        self.release_deferred()
        self.pool.trim()
        if self.cuda_pool:
            self.cuda_pool.trim()

    def wait(self) -> None:
        """Waits for the device, leaving kernels' errors for the next read-back. The caller holds the lock."""
        if self.driver.target.kind != "sim":  # which is always done, and whose `synchronize` would raise them
            self.driver.synchronize()

    def _try_trim(self) -> None:
        """`trim`, for a caller that may hold another context's lock."""
        if self.is_inherited or self.driver.is_lost or not self.lock.acquire(timeout=_LOCK_TIMEOUT):
            return
        try:
            self.trim()
            with contextlib.suppress(ShoalError):
                self.wait()
        finally:
            self.lock.release()


def flush_all_deferred() -> None:
    """Queues the work of every deferred array, on every device, and looks at `SHOAL_FUSE` again."""
    for context in list(_contexts):
        context.deferred.read_setting()
        if context.deferred and not context.is_inherited:
            with context.lock:
                context.deferred.flush()


def forget_graphs() -> None:
    """Drops every cached command graph, as something that planning depends on has changed."""
    for context in list(_contexts):
        context.graphs.clear()


def _program_key(shader: Shader) -> Hashable:
    return (shader.source, shader.group_size, shader.writable, shader.param_bytes, shader.subgroup_size)


class _ForkedLock:
    """Stands in for a driver's lock in a forked child, and raises when it is taken."""

    def __enter__(self) -> NoReturn:
        raise DeviceError(FORKED)

    def __exit__(self, *error: object) -> None:
        """Never reached."""


def _after_fork() -> None:
    for context in list(_contexts):
        context.lock, context.is_inherited = _ForkedLock(), True
        _inherited.append(context)
    if any(context.driver.target.kind != "sim" for context in _inherited):
        _skip_exit_handlers()


def _skip_exit_handlers() -> None:
    """A driver's own exit handlers wait for threads that a forked child lacks. Python's still run."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # the last registered runs first, and is given the exit status
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
