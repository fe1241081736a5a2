"""What the kernels of the sorts and merges need to know about a tile."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from shoal.dsl.language import unroll


class TilePolicy(Protocol):
    """How many items each thread has, and whether its loops over them are unrolled."""

    @property
    def items(self) -> int: ...
    @property
    def unrolled(self) -> bool: ...


def item_range(count: int, policy: TilePolicy) -> Iterable[int]:
    """A thread's loop over its items. Unrolling keeps them in registers, but is slow to compile."""
    return unroll(count) if policy.unrolled else range(count)
