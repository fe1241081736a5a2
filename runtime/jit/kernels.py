"""`@kernel`, and the three forms of launch: by threads, by groups, and by groups that cover some threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np

from shoal.dsl.front.source import keep_source
from shoal.dsl.types import f32, f64, i32, i64
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.pytorch import DYNAMO, untraced
from shoal.runtime.jit.argument_binding import binder, plain_arity
from shoal.runtime.jit.grids import COMPILE_AHEAD, MAX_THREADS, LaunchGrid, as_grid, as_group_size, resident_threads
from shoal.runtime.jit.specializations import Settings, Specializations, kernel_cache

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

GroupSize = int | tuple[int, ...] | None

_KEEP: Any = object()


def _default_types(default_float: DTypeLike, default_int: DTypeLike) -> tuple[str, str]:
    """Their NumPy names. Python's own `float` and `int` could mean either width, so they are refused."""

    def name(option: str, given: DTypeLike, choices: tuple[type, type], spelled: str) -> str:
        for choice in choices:
            if given is choice or (isinstance(given, np.dtype | str) and np.dtype(choice) == given):
                return np.dtype(choice).name
        raise TypeError(f"{option} is {spelled}, not {given!r}")

    return (
        name("default_float", default_float, (f32, f64), "f32 or f64"),
        name("default_int", default_int, (i32, i64), "i32 or i64"),
    )


class Kernel:
    """A function that runs once in each thread of a launch: `k[n](...)`, `k.groups[g](...)` or `k.cover[n](...)`."""

    __name__: str
    __qualname__: str
    _leading: tuple[Any, ...]  # the object that a method is bound to

    def __init__(
        self,
        function: Callable[..., Any],
        group_size: GroupSize = None,
        checked: bool = True,
        fast_math: bool = False,
        default_float: DTypeLike = f32,
        default_int: DTypeLike = i32,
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
        settings = Settings(
            as_group_size(group_size), bool(checked), bool(fast_math), *_default_types(default_float, default_int)
        )
        self._cache = kernel_cache(function.__code__, settings)
        self._one_axis = self._cache.exact[1]
        self._variants: dict[tuple[Any, ...], Kernel] = {}
        keep_source(function)

    def __getitem__(self, threads: int | tuple[int, ...] | Array) -> Launch:
        """A launch of exactly this many threads, on up to three axes. An `Array` is read when the launch runs."""
        if type(threads) is int and 0 <= threads <= MAX_THREADS:
            return Launch(self, self._one_axis, ("threads", threads))
        if isinstance(threads, Array):
            return CountedLaunch(self, "threads", threads)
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

    def options(
        self,
        *,
        group_size: GroupSize = _KEEP,
        checked: bool = _KEEP,
        fast_math: bool = _KEEP,
        default_float: DTypeLike = _KEEP,
        default_int: DTypeLike = _KEEP,
    ) -> Kernel:
        """This kernel, with the given options changed."""
        group = tuple(group_size) if isinstance(group_size, list) else group_size
        changes = group, checked, fast_math, default_float, default_int
        if changes not in self._variants:
            settings: Any = [
                old if new is _KEEP else new for old, new in zip(self._cache.settings.options, changes, strict=True)
            ]
            self._variants[changes] = Kernel(self, *settings)
        return self._variants[changes]

    def source(self, target: str, /, *args: Any, device: DeviceLike = None, **named: Any) -> str:
        """The code generated for these arguments, as "wgsl", "opencl", "glsl", "cuda" or "ir".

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
        return Kernel(MethodType(self._function, instance), *self._cache.settings.options)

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
        if DYNAMO in modules:  # first, as `torch.compile` fails on reading a slot of an object that it saw made
            untraced(Launch._bind_and_search)(self, args, named)
            return
        kernel = self._kernel
        if named or len(args) != kernel._arity:
            args = kernel._bind(args, named)
        latest = self._specializations.launchers[0]
        if not latest(kernel._function, args, self._grid):
            self._search(args, latest)

    def _bind_and_search(self, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        kernel = self._kernel
        self._search(kernel._bind(args, named) if named or len(args) != kernel._arity else args, None)

    def _compile_ahead(self, *args: Any) -> None:
        """Lets the driver compile this launch of whole groups while a library call gets on with its earlier kernels."""
        Launch(self._kernel, self._specializations, COMPILE_AHEAD)(*args)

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


class CountedLaunch(Launch):
    """A launch whose size is in an array on the device. `dsl/front/grid_stride.py` says how it runs."""

    __slots__ = ("_count", "_form")

    def __init__(self, kernel: Kernel, form: str, count: Array) -> None:
        if count.size != 1 or not np.issubdtype(count._layout.element.dtype, np.integer):
            raise TypeError(
                f"an Array that sizes a launch has one integer, not shape {count.shape} of {count._layout.element}"
            )
        cache = kernel_cache(kernel._cache.code, kernel._cache.settings._replace(count_form=form))
        grid = "cover", resident_threads(count.device._target)
        super().__init__(kernel, (cache.exact if form == "threads" else cache.whole)[1], grid)
        self._count, self._form = count, form

    def __call__(self, /, *args: Any, **named: Any) -> None:
        if DYNAMO in modules:
            untraced(CountedLaunch._run)(self, args, named)
        else:
            self._run(args, named)

    def _run(self, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        bound = self._kernel._bind(args, named)
        count = upcalls.convert(self._count, self._count._layout.element)  # a copy, as the kernel may change it
        self._specializations.search(self._kernel._function, (*bound, count), self._grid)

    def source(self, target: str, /, *args: Any, device: DeviceLike = None, **named: Any) -> str:
        from shoal.runtime.jit.generated_source import generate  # here, as it loads the compiler

        kernel, settings = self._kernel, self._specializations.cache.settings
        return generate(
            kernel._function, settings, target, (*kernel._bind(args, named), self._count), device, self._grid
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a launch that is sized on the device can't be pickled: pickle the kernel and the count")

    def __repr__(self) -> str:
        return f"{self._kernel.__name__}{'' if self._form == 'threads' else '.' + self._form}[count]"


class _WholeGroups:
    __slots__ = ("_form", "_kernel")

    def __init__(self, kernel: Kernel, form: str) -> None:
        self._kernel = kernel
        self._form = form

    def __getitem__(self, sizes: int | tuple[int, ...] | Array) -> Launch:
        is_plain = type(sizes) is int and 0 <= sizes <= MAX_THREADS
        if not is_plain and isinstance(sizes, Array):
            return CountedLaunch(self._kernel, self._form, sizes)
        grid = (self._form, sizes) if is_plain else as_grid(self._form, sizes)
        return Launch(self._kernel, self._kernel._cache.whole[len(grid) - 1], grid)


def launch_of(kernel: Kernel, grid: LaunchGrid) -> Launch:
    cache = kernel._cache
    return Launch(kernel, (cache.exact if grid[0] == "threads" else cache.whole)[len(grid) - 1], grid)


@overload
def kernel(
    function: Callable[..., Any],
    /,
    *,
    group_size: GroupSize = None,
    checked: bool = True,
    fast_math: bool = False,
    default_float: DTypeLike = f32,
    default_int: DTypeLike = i32,
) -> Kernel: ...
@overload
def kernel(
    *,
    group_size: GroupSize = None,
    checked: bool = True,
    fast_math: bool = False,
    default_float: DTypeLike = f32,
    default_int: DTypeLike = i32,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    group_size: GroupSize = None,
    checked: bool = True,
    fast_math: bool = False,
    default_float: DTypeLike = f32,
    default_int: DTypeLike = i32,
) -> Any:
    """Makes a function a kernel.

    `group_size` is the threads in each group, for each axis or for the last. `checked=False` drops index checks and
    `assert`. `fast_math=True` uses the hardware's own floating-point functions, whatever their error.
    `default_float=f64` and `default_int=i64` set what `float`, `int` and lone Python numbers mean, in helpers too.
    """
    if function is None:
        return functools.partial(
            Kernel,
            group_size=as_group_size(group_size),
            checked=checked,
            fast_math=fast_math,
            default_float=default_float,
            default_int=default_int,
        )
    return Kernel(function, group_size, checked, fast_math, default_float, default_int)
