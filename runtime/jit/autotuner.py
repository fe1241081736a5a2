"""`autotune`: choosing a kernel's group size and compile-time values by timing them."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.diagnostics import CompileError, UnsupportedError
from shoal.dsl.ir.printer import print_kernel
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device, device
from shoal.runtime.device.disk_cache import TUNING
from shoal.runtime.device.error_ownership import any_on_device, run_as_call
from shoal.runtime.device.pytorch import graph_break
from shoal.runtime.jit.argument_binding import const_parameters, parameter_names
from shoal.runtime.jit.autotune_timing import BoundLaunch, rank_candidates
from shoal.runtime.jit.foreign_arguments import device_for, foreign_tensors, launch_with
from shoal.runtime.jit.grids import LaunchGrid, RaggedLaunchError, as_grid, as_group_size
from shoal.runtime.jit.kernels import Kernel, launch_of
from shoal.runtime.jit.specializations import common_device, devices_in

RECORD_VERSION = 1

_GROUP_SIZES = (32, 64, 128, 256, 512, 1024)

Choice: TypeAlias = dict[str, Any]
Sizes: TypeAlias = int | tuple[int, ...] | Callable[[Choice], int | tuple[int, ...]]


class TunedKernel:
    """Launches as a kernel does, less the tuned arguments. A launch's size may be a function of the choice."""

    def __init__(self, kernel: Kernel, candidates: dict[str, tuple[Any, ...]]) -> None:
        self._kernel = kernel
        self._candidates = candidates
        self._choices = [
            dict(zip(candidates, values, strict=True)) for values in itertools.product(*candidates.values())
        ]
        self._rankings: dict[Hashable, list[int]] = {}
        self._latest: Choice | None = None
        function = kernel._function
        self._positional = function.__code__.co_varnames[len(kernel._leading) : function.__code__.co_argcount]

    @functools.cached_property
    def _is_const(self) -> list[bool]:
        function = self._kernel._function
        return [name in const_parameters(function) for name in parameter_names(function.__code__)]

    @property
    def choice(self) -> Choice | None:
        """The values that the latest launch used."""
        return self._latest and dict(self._latest)

    def __getitem__(self, threads: Sizes) -> Callable[..., None]:
        return _TunedLaunches(self, "threads")[threads]

    @property
    def groups(self) -> _TunedLaunches:
        return _TunedLaunches(self, "groups")

    @property
    def cover(self) -> _TunedLaunches:
        return _TunedLaunches(self, "cover")

    def __reduce__(self) -> tuple[Any, ...]:
        return TunedKernel, (self._kernel, self._candidates)

    def __repr__(self) -> str:
        return f"<autotuned kernel {self._kernel.__qualname__}>"

    @graph_break
    def _launch(self, form: str, sizes: Sizes, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        if given := named.keys() & self._candidates.keys():
            raise TypeError(f"autotune chooses {', '.join(sorted(given))}: leave it out of the call")

        def bound(number: int) -> BoundLaunch:
            choice = self._choices[number]
            grid = as_grid(form, sizes(dict(choice)) if callable(sizes) else sizes)
            kernel = self._kernel.options(group_size=choice["group_size"]) if "group_size" in choice else self._kernel
            return BoundLaunch(launch_of(kernel, grid), self._bind(choice, args, named))

        first = bound(0)
        if 0 in first.launch._grid:
            return
        key = self._tuning_key(first.launch._grid, first.args)
        if key not in self._rankings:
            if tensors := foreign_tensors(self._kernel._function, first.args):

                def again(given: tuple[Any, ...]) -> None:
                    self._launch(form, sizes, given[0], dict(zip(named, given[1], strict=True)))

                where = device_for(tensors, common_device(devices_in(first.args)))
                return launch_with(again, (args, tuple(named.values())), tensors, where)
            launches = [bound(number) for number in range(len(self._choices))]
            self._rankings[key] = run_as_call(not any_on_device(first.args), self._ranking, launches)
        errors: list[Exception] = []
        for number in self._rankings[key]:
            try:
                (bound(number) if number else first).run()
            except (RaggedLaunchError, UnsupportedError, CompileError) as error:  # all come before anything runs
                errors.append(error)
            else:
                self._latest = self._choices[number]
                return
        raise errors[0]

    def _bind(self, choice: Choice, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        positional, named = list(args), dict(named)
        tuned = {name: value for name, value in choice.items() if name != "group_size"}
        for place, name in enumerate(self._positional):
            if name in tuned and place <= len(positional):
                positional.insert(place, tuned.pop(name))
        return self._kernel._bind(tuple(positional), named | tuned)

    def _tuning_key(self, grid: LaunchGrid, args: tuple[Any, ...]) -> Hashable:
        """Launches with one key share a choice: it has the device, the constants, and each size to a power of two."""
        where = common_device(devices_in(args)) or device()
        summaries = [repr(arg) if fixed else _summary(arg) for arg, fixed in zip(args, self._is_const, strict=True)]
        return where, grid[0], *map(_magnitude, grid[1:]), *summaries

    def _ranking(self, launches: list[BoundLaunch]) -> list[int]:
        """The choices, best first, from the disk if they have been timed before."""
        key = self._record_key(launches)
        try:
            record = json.loads(TUNING.get(key) or "")
            if record["version"] == RECORD_VERSION and sorted(record["ranking"]) == list(range(len(launches))):
                return [int(number) for number in record["ranking"]]
        except (ValueError, KeyError, TypeError):
            pass
        ranking = rank_candidates(self._kernel.__name__, launches)
        record = {"version": RECORD_VERSION, "kernel": self._kernel.__qualname__, "ranking": ranking}
        TUNING.put(key, json.dumps(record | {"best": repr(self._choices[ranking[0]])}).encode())
        return ranking

    def _record_key(self, launches: list[BoundLaunch]) -> str:
        """The compiled kernel stands for its source, its helpers, its captures and its arguments' types."""
        errors = []
        for bound in launches:
            try:
                compiled, where = bound.compile()
            except (UnsupportedError, CompileError) as error:
                errors.append(error)
                continue
            form, *sizes = bound.launch._grid
            sizes += [use.given.size for use in compiled.guards.arrays]
            candidates = {
                name: [getattr(v, "__qualname__", v) for v in values] for name, values in self._candidates.items()
            }
            magnitudes = [_magnitude(size) for size in sizes]
            facts = _identity(where), form, magnitudes, candidates, self._kernel._cache.settings
            return f"{facts}\n{print_kernel(compiled.kernel)}"
        raise errors[0]


class _TunedLaunches:
    def __init__(self, tuned: TunedKernel, form: str) -> None:
        self._tuned = tuned
        self._form = form

    def __getitem__(self, sizes: Sizes) -> Callable[..., None]:
        return lambda *args, **named: self._tuned._launch(self._form, sizes, args, named)


def _identity(where: Device) -> tuple[Any, ...]:
    return where.backend, where.name, where._target.is_portable, where._target.subgroup_size


def _magnitude(size: int) -> int:
    return (int(size) - 1).bit_length()


def _summary(arg: Any) -> Hashable:
    if isinstance(arg, Array):
        return arg._array_type, _magnitude(arg.size)
    if isinstance(arg, np.ndarray):
        return arg.dtype, arg.ndim, _magnitude(arg.size)
    if isinstance(arg, LazyArray):
        return type(arg), *map(_magnitude, arg.shape)
    if isinstance(arg, tuple):
        return tuple(map(_summary, arg))
    if isinstance(arg, FunctionType):
        return arg.__code__
    return (arg if isinstance(arg, type) else type(arg)).__qualname__  # not the class, which may own arrays


def autotune(kernel: Kernel, /, **candidates: Iterable[Any]) -> TunedKernel:
    """A kernel that uses the fastest combination of the candidates for each device and size, and remembers it on disk.

    Each keyword is `group_size` or a `Const` parameter, with the values to try. With none, the usual group sizes are.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"autotune takes a @kernel, not {kernel!r}")
    names = ("group_size", *parameter_names(kernel._function.__code__))
    listed = {}
    for name, values in (candidates or {"group_size": _GROUP_SIZES}).items():
        if name not in names:
            raise TypeError(f"{kernel.__name__} has no parameter {name!r}; autotune can choose {', '.join(names)}")
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise TypeError(f"{name} takes a list of values to try, not {values!r}")
        listed[name] = tuple(map(as_group_size, values) if name == "group_size" else values)
        if not listed[name]:
            raise ValueError(f"{name} has no values to try")
    return TunedKernel(kernel, listed)
