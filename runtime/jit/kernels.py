"""`@kernel`, and the three forms of launch: by threads, by groups, and by groups that cover some threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from types import FunctionType, MethodType
from typing import Any, NoReturn, overload

from shoal.dsl.front.source import keep_source
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.pytorch import DYNAMO, untraced
from shoal.runtime.jit.argument_binding import binder, plain_arity
from shoal.runtime.jit.grids import MAX_THREADS, LaunchGrid, as_grid, as_group_size
from shoal.runtime.jit.specializations import Settings, Specializations, kernel_cache

GroupSize = int | tuple[int, ...] | None

_KEEP: Any = object()


class Kernel:
    """A function that runs once in each thread of a launch: `k[n](...)`, `k.groups[g](...)` or `k.cover[n](...)`."""

    __name__: str
    __qualname__: str
    _leading: tuple[Any, ...]  # the object that a method is bound to

    def __init__(
        self, function: Callable[..., Any], group_size: GroupSize = None, checked: bool = True, fast_math: bool = False
    ) -> None:
        leading: tuple[Any, ...] = ()
        if isinstance(function, Kernel):
            leading, function = function._leading, function._function
        elif isinstance(function, MethodType):
            leading, function = (function.__self__,), function.__func__
        if not isinstance(function, FunctionType):
            raise TypeError(f"@kernel takes a Python function, not {function!r}; its options go by keyword")
        functools.update_wrapper(self, function, updated=())
        self._function: FunctionType = function
        self._leading = leading
        self._read_signature()
        settings = Settings(as_group_size(group_size), bool(checked), bool(fast_math))
        self._cache = kernel_cache(function.__code__, settings)
        self._one_axis = self._cache.exact[1]
        self._variants: dict[tuple[Any, ...], Kernel] = {}
        keep_source(function)

    def __getitem__(self, threads: int | tuple[int, ...]) -> Launch:
        """A launch of exactly this many threads, on up to three axes."""
        if type(threads) is int and 0 <= threads <= MAX_THREADS:
            return Launch(self, self._one_axis, ("threads", threads))
        grid = as_grid("threads", threads)
        return Launch(self, self._cache.exact[len(grid) - 1], grid)

    @property
    def groups(self) -> _WholeGroups:
        """`k.groups[g]` launches that many whole groups."""
        return _WholeGroups(self, "groups")

    @property
    def cover(self) -> _WholeGroups:
        """`k.cover[n]` launches enough whole groups to cover that many threads."""
        return _WholeGroups(self, "cover")

    def options(self, *, group_size: GroupSize = _KEEP, checked: bool = _KEEP, fast_math: bool = _KEEP) -> Kernel:
        """This kernel, with the given options changed."""
        changes = (tuple(group_size) if isinstance(group_size, list) else group_size, checked, fast_math)
        if changes not in self._variants:
            settings: Any = [
                old if new is _KEEP else new for old, new in zip(self._cache.settings, changes, strict=True)
            ]
            self._variants[changes] = Kernel(self, *settings)
        return self._variants[changes]

    def source(self, target: str, /, *args: Any, device: DeviceLike = None, **named: Any) -> str:
        """The code generated for these arguments, as "wgsl", "opencl", "glsl" or "ir".

        It is the portable form, which needs no driver, unless a `device` is given.
        """
        return self._source(target, self._bind(args, named), device, None)

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        name = self.__name__
        raise TypeError(f"{name} is a kernel: say how many threads run it, as in {name}[n](...)")

    def __iter__(self) -> NoReturn:
        raise TypeError("a kernel is not iterable")

    def __get__(self, instance: Any, owner: type | None = None) -> Kernel:
        """A kernel that is defined in a class is a method."""
        scope = self.__qualname__.rpartition(".")[0]
        if instance is None or self._leading or not scope or scope.endswith("<locals>"):
            return self
        return Kernel(MethodType(self._function, instance), *self._cache.settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return upcalls.reduce_kernel(self)

    def __copy__(self) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.__qualname__}>"

    def _source(self, target: str, args: tuple[Any, ...], device: DeviceLike, grid: LaunchGrid | None) -> str:
        from shoal.runtime.jit.generated_source import generate  # here, as it loads the compiler

        return generate(self._function, self._cache.settings, target, args, device, grid)

    def _read_signature(self) -> None:
        self._code = self._function.__code__
        self._arity = -1 if self._leading else plain_arity(self._code)
        self._binder: FunctionType | None = None

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter, in the order of the code's variables."""
        function = self._function
        if function.__code__ is not self._code:  # replaced in place, as IPython's autoreload does
            self._read_signature()
        bind = self._binder
        if (
            not bind
            or bind.__defaults__ is not function.__defaults__
            or bind.__kwdefaults__ is not function.__kwdefaults__
        ):
            bind = self._binder = binder(function)
        bound: tuple[Any, ...] = bind(*self._leading, *args, **named)
        return bound


class Launch:
    """A kernel with the shape of its launch. Calling it with the kernel's arguments runs it."""

    __slots__ = ("_grid", "_kernel", "_specializations")

    def __init__(self, kernel: Kernel, specializations: Specializations, grid: LaunchGrid) -> None:
        self._kernel = kernel
        self._specializations = specializations
        self._grid = grid

    def __call__(self, /, *args: Any, **named: Any) -> None:
        kernel = self._kernel
        if named or len(args) != kernel._arity:
            args = kernel._bind(args, named)
        if DYNAMO in modules:
            untraced(Launch._search)(self, args, None)
            return
        latest = self._specializations.launchers[0]
        if not latest(kernel._function, args, self._grid):
            self._search(args, latest)

    def _search(self, args: tuple[Any, ...], tried: object) -> None:
        kernel = self._kernel
        if kernel._code is not kernel._function.__code__:  # so the arguments were counted against an old signature
            args = kernel._bind(args, {})
        self._specializations.search(kernel._function, args, self._grid, tried)

    def source(self, target: str, /, *args: Any, device: DeviceLike = None, **named: Any) -> str:
        """As `Kernel.source`, for exactly this launch."""
        return self._kernel._source(target, self._kernel._bind(args, named), device, self._grid)

    def __reduce__(self) -> tuple[Any, ...]:
        return launch_of, (self._kernel, self._grid)

    def __repr__(self) -> str:
        form, *sizes = self._grid
        return f"{self._kernel.__name__}{'' if form == 'threads' else '.' + form}{sizes}"


class _WholeGroups:
    __slots__ = ("_form", "_kernel")

    def __init__(self, kernel: Kernel, form: str) -> None:
        self._kernel = kernel
        self._form = form

    def __getitem__(self, sizes: int | tuple[int, ...]) -> Launch:
        is_plain = type(sizes) is int and 0 <= sizes <= MAX_THREADS
        grid = (self._form, sizes) if is_plain else as_grid(self._form, sizes)
        return Launch(self._kernel, self._kernel._cache.whole[len(grid) - 1], grid)


def launch_of(kernel: Kernel, grid: LaunchGrid) -> Launch:
    cache = kernel._cache
    return Launch(kernel, (cache.exact if grid[0] == "threads" else cache.whole)[len(grid) - 1], grid)


@overload
def kernel(
    function: Callable[..., Any], /, *, group_size: GroupSize = None, checked: bool = True, fast_math: bool = False
) -> Kernel: ...
@overload
def kernel(
    *, group_size: GroupSize = None, checked: bool = True, fast_math: bool = False
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    group_size: GroupSize = None,
    checked: bool = True,
    fast_math: bool = False,
) -> Any:
    """Makes a function a kernel.

    `group_size` is the threads in each group, for each axis or for the last. `checked=False` drops index checks and
    `assert`. `fast_math=True` uses the hardware's own floating-point functions, whatever their error.
    """
    if function is None:
        return functools.partial(Kernel, group_size=as_group_size(group_size), checked=checked, fast_math=fast_math)
    return Kernel(function, group_size, checked, fast_math)
