"""Tuning policies of the sorts, merges and `top_k`, and their fitting to a device's limits and an element type."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from shoal.dsl.types import ValueType
from shoal.runtime.device.api import Device
from shoal.stdlib.collectives.radix_digits import BINS
from shoal.stdlib.collectives.tile_load import registers_for
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.policies import Policies

_SPARE_SHARED_BYTES = 256  # for a group's scans and broadcasts


@dataclass(frozen=True, slots=True)
class RadixPolicy:
    form: str  # "onesweep", which becomes "spans" (upsweep and downsweep) without subgroups; or "chunks", for CPUs
    shortest: int  # a shorter input is merge sorted, in fewer launches
    shortest_row: int  # rows this long are sorted one after the other
    threads: int = 256
    items: int = 38  # keys for each thread, if they have up to 32 bits and nothing goes with them
    pair_items: int = 38
    wide_items: int = 19  # if keys or values have 64 bits
    wide_pair_items: int = 19
    rounds: int = 1  # the most parts in which a tile passes through shared memory, if it doesn't fit at once
    shared_bytes: int = 48 << 10
    long_tiles_from: int = 1 << 24  # keys, from which `_LONG_TILES` applies
    short_items: int = 0  # if positive, the most for each thread in a sort of under `short_tiles_below` keys
    short_tiles_below: int = 1 << 21
    stand_in_items: int = 0  # if positive, the most in the kernels that serve while a sort's own are being compiled
    stand_in_below: int = 1 << 18  # keys, up to which those are as quick as any
    unrolled: bool = True
    window: int = 4  # earlier tiles that a look-back reads at once
    polls: int = 32  # fruitless reads before it counts a tile itself
    histogram_columns: int = 32  # counters for each bin, shared out among the digits
    histogram_loads: int = 4  # wide loads in flight in each thread
    groups_per_unit: int = 6  # of the histogram, or chunks for each core


@dataclass(frozen=True, slots=True)
class MergePolicy:
    threads: int  # 1 for a CPU
    items: int  # for each thread, if keys have 32 bits. Odd numbers avoid bank conflicts; 31 at most, if threads > 1
    unrolled: bool = True


@dataclass(frozen=True, slots=True)
class SelectPolicy:
    threads: int
    items: int
    shortest: int  # `top_k` sorts shorter rows
    copies: int = 8  # of each bin


RADIX = Policies(
    "radix_sort",
    gpu=RadixPolicy("onesweep", shortest=5889, shortest_row=1 << 21, short_items=12, stand_in_items=6),
    small_gpu={"pair_items": 28, "wide_pair_items": 14},
    cpu=RadixPolicy("chunks", shortest=1025, shortest_row=1 << 12, groups_per_unit=2),
    emulated=RadixPolicy(
        "onesweep",
        shortest=449,
        shortest_row=1 << 14,
        items=84,
        pair_items=84,
        wide_items=42,
        wide_pair_items=42,
        unrolled=False,
        polls=4,
        histogram_columns=8,
        histogram_loads=1,
        groups_per_unit=1,
    ),
)
# A long sort is bound by how short each bin's run of writes is. Tiles that take two rounds lengthen the runs, but need
# twice the registers, so they are used only where they have been measured to pay: for integers, by vendor and language,
# these `items`, `pair_items` and `wide_items`.
_LONG_TILES = {
    ("nvidia", "opencl"): (60, 52, 38),
    ("nvidia", "cuda"): (52, 52, 30),  # the most for which NVRTC keeps to 128 registers, and so to two groups
    ("nvidia", "wgsl"): (76, 48, 38),
    ("nvidia", "glsl"): (38, 48, 19),
}

MERGE_SORT = Policies(
    "merge_sort", gpu=MergePolicy(256, 23), cpu=MergePolicy(1, 4096), emulated=MergePolicy(64, 7, unrolled=False)
)
MERGE = Policies(
    "merge", gpu=MergePolicy(256, 23), cpu=MergePolicy(1, 1 << 14), emulated=MergePolicy(64, 7, unrolled=False)
)
TOP_K = Policies(
    "top_k",
    gpu=SelectPolicy(256, 64, 8192),
    cpu=SelectPolicy(1, 1 << 16, 1024, copies=1),
    emulated=SelectPolicy(64, 16, 1024, 2),
)


def compute_units(device: Device) -> int:
    """The device's number of multiprocessors or cores, or a generous guess where its API doesn't say."""
    target = device._target
    return target.compute_units or (128 if target.kind == "gpu" else 8)


@functools.lru_cache(256)
def with_long_tiles(policy: RadixPolicy, device: Device) -> RadixPolicy:
    target = device._target
    if (found := _LONG_TILES.get((target.vendor, target.language))) is None or policy.form != "onesweep":
        return policy
    return replace(policy, items=found[0], pair_items=found[1], wide_items=found[2], rounds=2)


@functools.lru_cache(256)
def fit_radix(policy: RadixPolicy, device: Device, cell_bytes: int, has_values: bool) -> RadixPolicy:
    """The policy with the `form`, `threads`, `items` and `rounds` to use."""
    if policy.form == "chunks":
        return policy
    width, limits = device._target.subgroup_size, device.limits
    choices = (policy.items, policy.pair_items, policy.wide_items, policy.wide_pair_items)
    items = choices[2 * (cell_bytes == 8) + has_values]
    max_columns = 1 << (limits.max_shared_bytes // (4 * BINS)).bit_length() - 1
    policy = replace(policy, histogram_columns=min(policy.histogram_columns, max_columns))
    if policy.form == "spans" or width < 4:
        return replace(policy, form="spans", threads=BINS, items=min(policy.items, 15))
    # Each subgroup has a counter for each bin, so narrow subgroups mean small groups.
    threads = min(policy.threads, 8 * width)
    room = min(policy.shared_bytes, limits.max_shared_bytes) - 4 * BINS * (threads // width + 1) - _SPARE_SHARED_BYTES
    at_once = room // (threads * max(cell_bytes, 4))
    rounds = min(policy.rounds, ceil_div(items, at_once))
    return replace(policy, threads=threads, items=min(items // rounds, at_once) * rounds, rounds=rounds)


@functools.lru_cache(256)
def with_short_tiles(fitted: RadixPolicy) -> RadixPolicy:
    is_longer = fitted.form == "onesweep" and 0 < fitted.short_items < fitted.items
    return replace(fitted, items=fitted.short_items, rounds=1) if is_longer else fitted


@functools.lru_cache(256)
def stand_in_for(fitted: RadixPolicy) -> RadixPolicy | None:
    """A policy whose kernels are quicker to compile, if there is one."""
    is_longer = fitted.form == "onesweep" and 0 < fitted.stand_in_items < fitted.items
    return replace(fitted, items=fitted.stand_in_items, rounds=1, histogram_loads=1) if is_longer else None


@functools.lru_cache(256)
def fit_merge(policy: MergePolicy, device: Device, key: ValueType, has_values: bool, has_segments: bool) -> MergePolicy:
    """The policy with as many `items` as fit in registers and shared memory; one thread, if none do."""
    words = registers_for(key)
    room = device.limits.max_shared_bytes // 4 - 2 * policy.threads * has_segments - 32 * words
    if policy.threads == 1:
        return replace(policy, items=max(1, min(policy.items // words, room // (2 * (words + has_values)))))
    items = min(policy.items // words | 1, room // (policy.threads * (words + has_values)), 31)
    return replace(policy, items=items - 1 | 1) if items else MergePolicy(1, 32)
