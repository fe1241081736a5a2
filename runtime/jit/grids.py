"""The shapes of launches."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, TypeAlias

from shoal.dsl.arguments import StoredArray

if TYPE_CHECKING:
    from shoal.dsl.ir.nodes import Kernel
    from shoal.dsl.target import Target

MAX_THREADS = 2**31 - 1

# "threads", "groups" or "cover", and then a size for each axis.
LaunchGrid: TypeAlias = tuple[Any, ...]
COMPILE_AHEAD: LaunchGrid = ("ahead", 0)  # launches nothing, but starts the driver on a cooperative kernel


class RaggedLaunchError(ValueError):
    """The threads asked for don't make whole groups."""


def as_grid(form: str, sizes: Any) -> LaunchGrid:
    given = sizes if isinstance(sizes, tuple | list) else (sizes,)
    if any(isinstance(size, StoredArray) and size._array_type.ndim for size in given):
        raise TypeError("a launch that is sized by an Array has one axis, as in k[count]")
    try:
        shape = tuple(map(operator.index, given)) or (1,)
    except TypeError:
        raise TypeError(f"a launch is sized by integers, as in k[n], k[m, n] or k[a.shape], not {sizes!r}") from None
    if len(shape) > 3:
        raise ValueError(f"a launch has at most three axes, not {len(shape)}: launch k[a.size] and index a.flat")
    if min(shape) < 0:
        raise ValueError(f"a launch has no negative sizes: {sizes}")
    _require_within_limit(shape)
    return form, *shape


def resident_threads(target: Target) -> int:
    """How many threads to start for a launch that is sized on the device: enough to fill the largest of its kind."""
    return {"sim": 2**14, "cpu": 2**16}.get(target.kind, 2**18)


def threads_of(grid: LaunchGrid, kernel: Kernel) -> tuple[int, ...]:
    """How many threads run along each axis."""
    form, shape = grid[0], grid[1:]
    group = tuple(axis.group_size for axis in kernel.axes)
    if form == "groups":
        shape = tuple(count * size for count, size in zip(shape, group, strict=True))
    elif form == "cover":
        shape = tuple(count + -count % size for count, size in zip(shape, group, strict=True))
    elif kernel.cooperative and 0 not in shape and any(map(operator.mod, shape, group)):
        asked, name = ", ".join(map(str, shape)), kernel.name
        raise RaggedLaunchError(
            f"{name} runs whole groups of {' x '.join(map(str, group))} threads, which [{asked}] doesn't divide into: "
            f"launch {name}.cover[{asked}] and guard against the spare threads, or count groups with {name}.groups[...]"
        )
    _require_within_limit(shape)
    return shape


def _require_within_limit(shape: tuple[int, ...]) -> None:
    if (total := math.prod(shape)) > MAX_THREADS:
        raise ValueError(f"a launch has at most {MAX_THREADS:,} (2^31 - 1) threads, not {total:,}")


def as_group_size(given: Any) -> int | tuple[int, ...] | None:
    if given is None:
        return None
    is_shape = isinstance(given, tuple | list)
    try:
        sizes = tuple(map(operator.index, given if is_shape else (given,)))
    except TypeError:
        raise TypeError(f"group_size is an integer or a tuple of them, not {given!r}") from None
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ValueError(f"group_size has one to three sizes, each at least 1, not {given!r}")
    return sizes if is_shape else sizes[0]


def group_shape(group_size: int | tuple[int, ...] | None, rank: int) -> tuple[int, ...] | None:
    if isinstance(group_size, int):
        return (1,) * (rank - 1) + (group_size,)
    if group_size and len(group_size) != rank:
        raise ValueError(f"group_size {group_size} has {len(group_size)} axes, but the launch has {rank}")
    return group_size
