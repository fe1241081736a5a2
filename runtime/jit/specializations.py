"""The kernel cache: a kernel's specialisations, each a compilation behind its guards, and the choice of device.

Functions that share their code, such as closures, share one cache. The compiler is imported when it is first needed.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.front.reachability import outer_variables
from shoal.dsl.target import Target
from shoal.dsl.trust import is_trusted
from shoal.dsl.types import real_type, value_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.external_memory import host_region
from shoal.runtime.device.api import Device, device
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.build_queue import foreground_build
from shoal.runtime.jit.grids import LaunchGrid, group_shape

if TYPE_CHECKING:
    from shoal.dsl.front.entry import Compiled
    from shoal.dsl.front.guards import GuardSet, History
    from shoal.runtime.jit.launcher import Launcher
    from shoal.runtime.jit.tensor_launcher import TensorLauncher

_MAX_LAUNCHERS = 512
_MAX_KERNEL_CACHES = 2048

_compiling = threading.RLock()


class Settings(NamedTuple):
    group_size: int | tuple[int, ...] | None = None
    checked: bool = True
    fast_math: bool = False
    default_float: str = "float32"
    default_int: str = "int32"
    count_form: str | None = None  # the form of a launch that is sized on the device

    @property
    def options(self) -> tuple[Any, ...]:
        """The arguments of `Kernel` that give these settings."""
        return self[:-1]

    def __repr__(self) -> str:
        """Tuning records are keyed by this text, so a field after the first three appears only if it is set."""
        fields = enumerate(self._asdict().items())
        shown = [f"{name}={value!r}" for k, (name, value) in fields if k < 3 or value != self._field_defaults[name]]
        return f"Settings({', '.join(shown)})"


class Specializations:
    """The launchers for one rank and form of launch, most recently used first.

    `launchers` is replaced and never changed, so that threads can search it without a lock.
    """

    __slots__ = ("additions", "cache", "launchers", "rank", "tensor_launcher", "whole_groups")

    def __init__(self, cache: KernelCache, rank: int, whole_groups: bool) -> None:
        self.cache, self.rank, self.whole_groups = cache, rank, whole_groups
        self.launchers: tuple[Launcher, ...] = (_never,)
        self.tensor_launcher: TensorLauncher | None = None  # once there has been a launch on another library's array
        self.additions = 0

    def search(self, function: FunctionType, args: tuple[Any, ...], grid: LaunchGrid, tried: object = None) -> None:
        """Launches through any launcher that applies, or through a new one."""
        if self.tensor_launcher and self.tensor_launcher(function, args, grid):
            return
        while True:
            additions = self.additions
            for launcher in self.launchers:
                if launcher is not tried and launcher(function, args, grid):
                    self._promote(launcher)
                    return
            if self._launched_with_foreign(function, args, grid):
                return
            with _compiling:
                if additions == self.additions:  # else another thread may just have compiled this
                    launcher = self._compile(function, args)
                    self.launchers = (launcher, *self.launchers[:_MAX_LAUNCHERS])
                    self.additions += 1
                    break
        if not launcher(function, args, grid):
            raise CompileError(
                f"something that {function.__name__} reads is different each time that it is read",
                Span(function.__code__.co_filename, function.__code__.co_firstlineno),
                "read it once on the host, and pass it as an argument",
            )

    def _launched_with_foreign(self, function: FunctionType, args: tuple[Any, ...], grid: LaunchGrid) -> bool:
        """No launcher takes other libraries' arrays, so they are looked for only once all have declined."""
        from shoal.dsl.front.size_limits import bounded_tuple
        from shoal.runtime.jit.foreign_arguments import device_for, foreign_tensors, launch_with
        from shoal.runtime.jit.tensor_launcher import TensorLauncher

        bounded_tuple(args, f"what {function.__name__} is passed")  # this is the first search through nested tuples
        if tensors := foreign_tensors(function, args):
            where = device_for(tensors, _device_of_arrays(function, args))
            quick = self.tensor_launcher = self.tensor_launcher or TensorLauncher(self._launch)
            if not (quick.learn(args, tensors, where) and quick(function, args, grid)):
                launch_with(lambda arrays: self._launch(function, arrays, grid), args, tensors, where)
        return bool(tensors)

    def _launch(self, function: FunctionType, args: tuple[Any, ...], grid: LaunchGrid) -> None:
        latest = self.launchers[0]
        if not latest(function, args, grid):
            self.search(function, args, grid, latest)

    def _promote(self, launcher: Launcher) -> None:
        if _compiling.acquire(blocking=False):
            try:
                launchers = self.launchers
                if launcher in launchers:
                    position = launchers.index(launcher)
                    self.launchers = (launcher, *launchers[:position], *launchers[position + 1 :])
            finally:
                _compiling.release()

    @foreground_build()
    def _compile(self, function: FunctionType, args: tuple[Any, ...]) -> Launcher:
        """Makes a launcher from a compilation in the disk cache, or else from a new one, which it stores."""
        from shoal.runtime.jit.kernel_code import KernelCode
        from shoal.runtime.jit.launcher import make_launcher
        from shoal.runtime.jit.stored_compilations import StoredCompilations, load_kernel, store_kernel

        settings, guess = self.cache.settings, _likely_device(function, args)
        stored = StoredCompilations(function, args, guess._target, (settings, self.rank, self.whole_groups))
        loaded = load_kernel(stored, guess._target)
        if loaded and _is_plainly_on(guess, function, loaded[1]):
            (code, guards), where = loaded, guess
        else:
            guess._context.expect_compilation()
            (kernel, guards), where = self.cache.compile_for_arrays(function, args, self.rank, self.whole_groups)
            code = KernelCode.compiled(kernel, where._target)
            if _is_plainly_on(guess, function, guards):
                store_kernel(stored, code, guards)
        group = group_shape(settings.group_size, self.rank)
        return make_launcher(code, guards, where, group, _joins_shared(function))


class KernelCache:
    """`exact` has the specialisations for launches by threads, and `whole` those for whole groups, each by rank."""

    def __init__(self, code: CodeType, settings: Settings) -> None:
        self.code = code  # held so that its id stays its own
        self.settings = settings
        self.compilations = 0
        self._history: History | None = None
        self.exact = {rank: Specializations(self, rank, False) for rank in (1, 2, 3)}
        self.whole = {rank: Specializations(self, rank, True) for rank in (1, 2, 3)}

    def compile_for_arrays(
        self, function: FunctionType, args: tuple[Any, ...], rank: int, whole_groups: bool
    ) -> tuple[Compiled, Device]:
        """Compiles for the device of the arrays that the kernel reaches, or else for the default."""
        guess = _likely_device(function, args)
        compiled = self.compile(function, args, guess._target, rank, whole_groups)
        where = _device_of(compiled.guards)
        if where is not guess:
            compiled = self.compile(function, args, where._target, rank, whole_groups)
        if storages := _beside_host_arrays(function, compiled.guards):
            compiled = self.compile(function, args, where._target, rank, whole_groups, storages)
        return compiled, where

    def compile(
        self,
        function: FunctionType,
        args: tuple[Any, ...],
        target: Target,
        rank: int,
        whole_groups: bool,
        beside: Sequence[Storage] = (),
    ) -> Compiled:
        from shoal.dsl.front.defaults import DefaultTypes
        from shoal.dsl.front.entry import Options, compile_kernel
        from shoal.dsl.front.guards import History
        from shoal.runtime.jit.host_arrays import stage

        group_size, checked, fast_math, default_float, default_int, count_form = self.settings
        defaults = DefaultTypes(real_type(value_type(default_float)), real_type(value_type(default_int)))
        options = Options(group_shape(group_size, rank), checked, fast_math, defaults, count_form)
        lay_out = functools.partial(stage, beside=beside)
        with _compiling:
            self._history = self._history or History()
            self.compilations += 1
            return compile_kernel(
                function, args, target, options, rank, self._history, lay_out, whole_groups=whole_groups
            )


@functools.lru_cache(_MAX_KERNEL_CACHES)
def _kernel_cache(identity: int, code: CodeType, settings: Settings) -> KernelCache:
    return KernelCache(code, settings)


def kernel_cache(code: CodeType, settings: Settings) -> KernelCache:
    """Equal code objects can come from different files, so identity is part of the key."""
    return _kernel_cache(id(code), code, settings)


def _joins_shared(function: FunctionType) -> bool:
    """Whether a NumPy array and an `Array` in the same memory are one buffer to this kernel.

    The library's kernels get a copy instead, as they promise to read all their inputs before they write.
    """
    return not is_trusted(function)


def _device_of(guards: GuardSet) -> Device:
    return common_device(devices_in([use.given for use in guards.arrays])) or device()


def _beside_host_arrays(function: FunctionType, guards: GuardSet) -> list[Storage]:
    """The storages of the kernel's `Array`s, if a NumPy array that it reaches may lie in one of them."""
    storages = [use.given._storage for use in guards.arrays if isinstance(use.given, Array)]
    may_share = len(storages) < len(guards.arrays) and _joins_shared(function) and any(map(host_region, storages))
    return storages if may_share else []


def _is_plainly_on(guess: Device, function: FunctionType, guards: GuardSet) -> bool:
    """Whether one compilation, for the device that was guessed, is all that the launch takes."""
    return _device_of(guards) is guess and not _beside_host_arrays(function, guards)


def _likely_device(function: FunctionType, args: tuple[Any, ...]) -> Device:
    return _device_of_arrays(function, args) or device()


def _device_of_arrays(function: FunctionType, args: tuple[Any, ...]) -> Device | None:
    return common_device(devices_in(args)) or common_device(devices_in(first_captured_array(function)))


def first_captured_array(function: FunctionType) -> list[StoredArray]:
    """The first array, if any, among the function's closure variables and globals: a guess at where it will run."""
    return [variable.value for variable in outer_variables(function) if isinstance(variable.value, StoredArray)][:1]


def devices_in(values: Iterable[Any]) -> Iterator[Device]:
    """The devices of the arrays and lazy views among the values, and in tuples of them."""
    for value in values:
        if isinstance(value, StoredArray):
            if isinstance(value._storage, Storage):
                yield value._storage.device
        elif isinstance(value, tuple):
            yield from devices_in(value)
        elif isinstance(value, LazyArray) and isinstance(own := getattr(value, "device", None), Device):
            yield own


def common_device(found: Iterable[Device]) -> Device | None:
    first = None
    for other in found:
        first = first or other
        if other is not first:
            raise ValueError(f"the arrays are on two devices, {first} and {other}: move one with .to(device)")
    return first


def _never(function: FunctionType, args: tuple[Any, ...], grid: LaunchGrid) -> None:
    """The launcher that a list starts with, so that a launch can always try the first."""


def _after_fork() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
