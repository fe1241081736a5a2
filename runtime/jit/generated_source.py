"""A kernel's generated code, for reading."""

from types import FunctionType
from typing import Any

from shoal.backends.build import build, grid_class
from shoal.backends.registry import BACKENDS, BY_LANGUAGE
from shoal.dsl.front.context import LaunchShapeError
from shoal.dsl.front.entry import Compiled
from shoal.dsl.ir.printer import print_kernel
from shoal.dsl.target import Target
from shoal.runtime.device.api import DeviceLike, device
from shoal.runtime.jit.foreign_arguments import on_the_host
from shoal.runtime.jit.grids import LaunchGrid, group_shape, threads_of
from shoal.runtime.jit.specializations import KernelCache, Settings

_TYPICAL_SHAPES = {1: (1 << 14,), 2: (128, 128), 3: (8, 32, 64)}  # small launches, whose code is the plainest


def generate(
    function: FunctionType,
    settings: Settings,
    language: str,
    args: tuple[Any, ...],
    where: DeviceLike,
    grid: LaunchGrid | None,
) -> str:
    target, args = target_for(language, where), on_the_host(args)
    cache = KernelCache(function.__code__, settings)  # a new one, so that launches leave no mark
    if grid:
        compiled = cache.compile(function, args, target, len(grid) - 1, grid[0] != "threads")
    else:
        compiled = _compile_any_rank(cache, function, args, target)
    if language == "ir":
        return print_kernel(compiled.kernel)
    rank = len(compiled.kernel.axes)
    shape = threads_of(grid or ("cover", *_TYPICAL_SHAPES[rank]), compiled.kernel)
    shapes = grid_class(tuple(max(1, size) for size in shape), target)
    return build(compiled.kernel, target, shapes, group_shape(settings.group_size, rank)).shader.source


def target_for(language: str, where: DeviceLike) -> Target:
    language = BACKENDS[language].language if language in BACKENDS else language
    if language not in BY_LANGUAGE:
        raise ValueError(f"the source's language is one of {', '.join(map(repr, BY_LANGUAGE))}, not {language!r}")
    if where is None:
        return BY_LANGUAGE[language].offline_target
    chosen = device(where)
    if language not in ("ir", chosen._target.language):
        raise ValueError(f"{chosen} runs {chosen._target.language!r}, not {language!r}")
    return chosen._target


def _compile_any_rank(cache: KernelCache, function: FunctionType, args: tuple[Any, ...], target: Target) -> Compiled:
    """Compiles for the fewest axes that the kernel accepts."""
    group_size = cache.settings.group_size
    errors = []
    for rank in [len(group_size)] if isinstance(group_size, tuple) else [1, 2, 3]:
        try:
            return cache.compile(function, args, target, rank, False)
        except LaunchShapeError as error:
            errors.append(error)
    raise errors[-1]
