"""The happens-before order among a launch's accesses, from a logical clock.

An access is remembered as a stamp: an integer whose high bits count the statements that have touched memory, and whose
low bits are the thread's code in its batch. A code is the group's number above the thread's, so the XOR of two codes
says how far apart they are: in one subgroup, in one group, or neither. Stamp 0 means no access.
"""

from bisect import bisect_right

import numpy as np

from shoal.backends.sim.batch import Batch, LaneMask
from shoal.dsl.ir.nodes import Access
from shoal.dsl.ir.numpy_semantics import Values

_CODE_BITS = 24
_TICK = 1 << _CODE_BITS
_CODE_MASK = _TICK - 1


class Clock:
    def __init__(self, group_size: int, subgroup_size: int) -> None:
        self.now = _TICK
        # Stamps below these are ordered before whatever comes next.
        self.buffer_horizon = self.shared_horizon = _TICK
        self._group_size, self._subgroup_size = group_size, subgroup_size
        self._group_bits = (group_size - 1).bit_length()
        self._subgroup_bits = (subgroup_size - 1).bit_length()
        self._accesses: list[Access] = []
        self._batch_starts: list[int] = []
        self._batch_groups: list[Values] = []

    def start_batch(self, batch: Batch) -> None:
        self.shared_horizon = self._batch_start = self.now
        self._batch_starts.append(self.now)
        self._batch_groups.append(batch.groups)
        self.codes: Values = batch.everyone.indices
        if self._group_size != 1 << self._group_bits:
            self.codes = batch.group_index << self._group_bits | batch.local_index
        # When each last passed a barrier of its own kind.
        self._group_times = np.zeros(len(batch.groups), np.int64)
        self._subgroup_times = np.zeros((int(self.codes[-1]) >> self._subgroup_bits) + 1, np.int64)

    def tick(self, access: Access) -> int:
        """The time of an access that happens now."""
        self._accesses.append(access)
        self.now += _TICK
        return self.now - _TICK

    def group_barrier(self, lanes: LaneMask) -> None:
        if lanes.mask is None:
            self._group_times[:] = self.shared_horizon = self.now
        else:
            self._group_times[lanes.mask[:: self._group_size]] = self.now

    def subgroup_barrier(self, lanes: LaneMask) -> None:
        leaders = lanes.pick(self.codes)[:: self._subgroup_size]
        self._subgroup_times[leaders >> self._subgroup_bits] = self.now

    def order_everything(self) -> None:
        """For a memory order or fence, whose real reach isn't tracked: it can hide a race, but never invents one."""
        self.buffer_horizon = self.shared_horizon = self.now

    def distances(self, stamps: Values, codes: Values, horizon: int) -> Values | None:
        """How far each stamp's thread is from the one in `codes`, but 0 where its access is ordered before now.

        Gives None rather than nothing but zeros.
        """
        if stamps.item(stamps.argmax()) < horizon:
            return None
        apart = (stamps ^ codes) & _CODE_MASK
        if horizon < self._batch_start:
            apart[stamps < self._batch_start] = _TICK
        apart *= stamps >= horizon
        if not np.count_nonzero(apart):
            return None
        for bits, times in ((self._subgroup_bits, self._subgroup_times), (self._group_bits, self._group_times)):
            if np.count_nonzero(times):
                apart *= (apart >= 1 << bits) | (stamps >= times[codes >> bits])
        return apart if np.count_nonzero(apart) else None

    @staticmethod
    def codes_of(stamps: Values) -> Values:
        return stamps & _CODE_MASK

    def explain(self, stamp: int) -> tuple[Access, int, int]:
        """The statement, the group's linear number and the thread's local index."""
        groups = self._batch_groups[bisect_right(self._batch_starts, stamp) - 1]
        group, thread = divmod(stamp & _CODE_MASK, 1 << self._group_bits)
        return self._accesses[(stamp >> _CODE_BITS) - 1], int(groups[group]), thread
