"""The state of a batch: some groups that run in lockstep, with a lane of every NumPy array for each thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from shoal.backends.interface import Groups
from shoal.backends.sim.storage import SimBuffer
from shoal.dsl.ir.matrices import Tile
from shoal.dsl.ir.nodes import Memory
from shoal.dsl.ir.numpy_semantics import Values

if TYPE_CHECKING:
    from shoal.backends.sim.sanitizer import Sanitizer
    from shoal.backends.sim.threads import ThreadNames

# The batch, and then a routine's values by slot. A value is an array with an element for each lane, or a NumPy scalar
# that they all share. No value is ever changed in place, and what it holds for an inactive lane means nothing.
Frame: TypeAlias = list[Any]
# Runs one statement, and gives a true value if that took every active lane out of the innermost loop.
Step: TypeAlias = Callable[[Frame], bool | None]


class LaneMask:
    """A set of lanes, never empty. `mask` is None if it has them all."""

    __slots__ = ("_indices", "count", "mask", "whole")

    def __init__(self, mask: Values | None, count: int) -> None:
        self.mask = mask
        self.count = count
        self.whole = 1  # it is known to consist of whole runs of this many lanes
        self._indices: Values | None = None

    @property
    def indices(self) -> Values:
        if self._indices is None:
            self._indices = np.arange(self.count) if self.mask is None else self.mask.nonzero()[0]
        return self._indices

    def where(self, condition: Values) -> LaneMask | None:
        """The lanes in which `condition` holds: `self` if that is all of them, and None if it is none."""
        if not condition.ndim:
            return self if condition else None
        mask = condition if self.mask is None else condition & self.mask
        count = int(np.count_nonzero(mask))
        if count == self.count:
            return self
        return LaneMask(mask, count) if count else None

    def pick(self, value: Values) -> Values:
        """The elements of a value that belong to these lanes. A scalar stays one."""
        return value if self.mask is None or not value.ndim else value[self.indices]

    def spread(self, picked: Values) -> Values:
        """The reverse of `pick`, with zero in the other lanes."""
        if self.mask is None:
            return picked
        value = np.zeros(len(self.mask), picked.dtype)
        value[self.indices] = picked
        return value


class Batch:
    """Lane `g * group_size + t` is thread `t` of the group whose linear number in the dispatch is `groups[g]`."""

    def __init__(self, grid: Groups, groups: Values, group_size: int, subgroup_size: int, names: ThreadNames) -> None:
        self.grid = grid
        self.groups = groups
        self.group_size = group_size
        self.subgroup_size = subgroup_size
        self.names = names
        self.size = len(groups) * group_size
        self.everyone = self.active = LaneMask(None, self.size)
        self.storage: dict[Memory, SimBuffer] = {}
        self.tiles: dict[Tile, Values] = {}
        self.copies: list[list[Callable[[], None]]] = [[]]  # batches of asynchronous ones, of which the last is open
        self.products: list[list[Callable[[], None]]] = [[]]  # the same, of the reads that `wgmma` has yet to finish
        self.sanitizer: Sanitizer | None = None

    @cached_property
    def local_index(self) -> Values:
        return np.arange(self.size, dtype=np.int32) % np.int32(self.group_size)

    @cached_property
    def group_index(self) -> Values:
        """Each lane's group, counted within the batch."""
        return self.everyone.indices // self.group_size

    @cached_property
    def subgroup_lane(self) -> Values:
        return self.local_index & np.int32(self.subgroup_size - 1)

    @cached_property
    def subgroup_start(self) -> Values:
        return self.everyone.indices & -self.subgroup_size

    def dispatch_id(self, axis: int) -> Values:
        if self.grid[axis] == 1:
            return np.int32(0)
        across, down, _ = self.grid
        ids = (self.groups // (1, across, across * down)[axis] % self.grid[axis]).astype(np.int32)
        return ids[0] if len(ids) == 1 else ids.repeat(self.group_size)

    def per_lane(self, value: Values) -> Values:
        return value if value.ndim else value.repeat(self.size)

    def describe(self, lane: int) -> str:
        group, thread = divmod(int(lane), self.group_size)
        return self.names.describe(int(self.groups[group]), thread)
