"""How attention is divided among threads."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from shoal.dsl.target import Target
from shoal.stdlib.collectives.all_reduce import next_power_of_two
from shoal.stdlib.collectives.tile_load import ceil_div
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.nn.attention_kernels import Shape


@dataclass(frozen=True, eq=False)
class AttentionPolicy:
    threads: int  # in a group that takes many queries of a head
    items: int  # the features that each of its threads takes, where lanes can share a query
    depth: int
    few: int  # with no more queries than this in a head, each gets a group to itself
    lone_threads: int  # in such a group
    lone_items: int
    lone_depth: int
    piece: int  # the keys are split if there are more than this many,
    groups: int  # into enough pieces to make this many groups


ATTENTION = Policies(
    "attention",
    gpu=AttentionPolicy(
        threads=128, items=32, depth=2, few=8, lone_threads=512, lone_items=8, lone_depth=4, piece=2048, groups=256
    ),
    plain_gpu=AttentionPolicy(
        threads=64, items=32, depth=1, few=8, lone_threads=32, lone_items=8, lone_depth=1, piece=256, groups=256
    ),
    cpu=AttentionPolicy(
        threads=1, items=1024, depth=1, few=0, lone_threads=1, lone_items=1024, lone_depth=1, piece=2048, groups=16
    ),
    emulated=AttentionPolicy(
        threads=32, items=64, depth=1, few=2, lone_threads=32, lone_items=16, lone_depth=1, piece=2048, groups=16
    ),
)
_MAX_STEPS = 1 << 14  # of one thread, which bounds its rounding error and its loops
_STEPS_IN_A_PIECE = 2  # the fewest that are worth a group


@functools.lru_cache(1024)
def plan_attention(
    policy: AttentionPolicy,
    target: Target,
    heads: int,
    queries: int,
    keys: int,
    features: tuple[int, int],
    run: int,
    itemsize: int,
) -> tuple[Shape, int, int]:
    """The kernel's shape, its groups for each piece of the keys, and the pieces. `heads` counts through batches."""
    is_lone = queries <= policy.few
    threads = min(policy.lone_threads if is_lone else policy.threads, target.limits.max_group_size)
    items, depth = (policy.lone_items, policy.lone_depth) if is_lone else (policy.items, policy.depth)
    width = 1 if threads % target.subgroup_size else target.subgroup_size
    sharers = math.gcd(width, next_power_of_two(ceil_div(max(features), items)), *[count // run for count in features])
    while (
        is_lone and threads > width and threads // width * (features[1] + 4) * itemsize > target.limits.max_shared_bytes
    ):
        threads //= 2
    if max(features) > items * sharers:
        depth = 1  # registers are short already
    slots = threads // sharers if is_lone else 1
    groups = heads * ceil_div(queries, threads // (sharers * slots))
    pieces = ceil_div(keys, slots * depth * _MAX_STEPS)
    if keys > policy.piece:
        pieces = max(pieces, min(policy.groups // groups, ceil_div(keys, max(slots * depth * _STEPS_IN_A_PIECE, 64))))
    return Shape(threads, sharers, slots, depth, run, *features, pieces > 1), groups, pieces
