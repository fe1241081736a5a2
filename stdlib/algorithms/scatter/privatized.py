"""Scatter with an operator onto few places. Each group combines into a copy of its own, as a histogram does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from shoal.dsl.intrinsics import assume, group_threads, local_index
from shoal.dsl.language import barrier, bitcast, global_id, global_size, shared
from shoal.dsl.scalars import kind_of
from shoal.dsl.types import Const, u32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.hooks import is_differentiating
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.hints import Readable, T, Writable
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import Operator, identity
from shoal.stdlib.core.policies import BANKS, Policies
from shoal.stdlib.core.views import Input, element_of

Update: TypeAlias = Callable[[Writable[T], int, T], object]  # an atomic operation

_LOADS = 4  # in flight in each thread


@dataclass(frozen=True)
class ScatterPolicy:
    threads: int
    words: int  # of shared memory, and so the most places
    values_per_word: int = 8  # the fewest that make a group's copy worth clearing and combining
    groups: int = 1024  # at most


SCATTER = Policies("scatter", gpu=ScatterPolicy(256, 2048), cpu=ScatterPolicy(1, 2048), emulated=ScatterPolicy(64, 256))


def is_contended(values: Input, output: Array) -> bool:
    """Whether so many values go to so few places that atomics on those would queue up."""
    policy = SCATTER.pick(output.device._target)
    is_few = 0 < output.size <= policy.words <= values.size // policy.values_per_word
    return is_few and output.itemsize == 4 and not is_differentiating()


def scatter_privately(values: Input, destinations: Input, output: Array, op: Operator, update: Update[T]) -> None:
    policy, neutral = SCATTER.pick(output.device._target), identity(op, element_of(values))
    if op is add and kind_of(output.dtype) == "f":
        neutral = -neutral  # only -0.0 leaves both zeros as they are
    copy_bits = min(BANKS, policy.threads, policy.words // output.size).bit_length() - 1
    groups = min(policy.groups, ceil_div(values.size, policy.words * policy.values_per_word))
    launch = _update_privately.options(group_size=policy.threads).groups[groups]
    launch(values, destinations, output, update, neutral, copy_bits, policy.words)


@kernel
def _update_privately(
    values: Readable[T],
    destinations: Readable[int],
    output: Writable[T],
    update: Update[T],
    neutral: T,
    copy_bits: u32,
    words: Const[int],
) -> None:
    """Each place has several copies side by side, and a lane keeps to one. The first then gathers the others."""
    slots, thread, threads = shared(output.dtype, words), local_index(), group_threads()
    shift, step, count = copy_bits & 31, assume(global_size(), low=1), len(values)
    copies = 1 << shift
    for slot in range(thread, len(output) << shift, threads):
        slots[slot] = neutral
    barrier()
    for first in range(global_id(), count, assume(_LOADS * step, low=1)):
        positions = [first + min(k * step, count - 1 - first) for k in range(_LOADS)]
        loaded = [(k * step < count - first, destinations[at], values[at]) for k, at in enumerate(positions)]
        for is_inside, destination, value in loaded:
            if is_inside and destination >= 0:
                update(slots, (destination << shift) + (thread & copies - 1), value)
    barrier()
    for slot in range(thread, len(output) << shift, threads):
        if slot & copies - 1 != 0:
            update(slots, slot & -copies, slots[slot])
    barrier()
    for place in range(thread, len(output), threads):
        if bitcast(slots[place << shift], u32) != bitcast(neutral, u32):
            update(output, place, slots[place << shift])
