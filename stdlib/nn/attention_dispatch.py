"""Plans and launches attention: many queries to a group, or to decode, a group for each query."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.runtime.array.arrays import Array
from shoal.stdlib.collectives.all_reduce import next_power_of_two
from shoal.stdlib.collectives.tile_load import ceil_div
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.nn.attention_kernels import AttentionConfig, AttentionProblem, flash_attention, merge_key_splits


@dataclass(frozen=True, eq=False)
class AttentionPolicy:
    # Each is a group's threads, the features for each lane, and the keys per step.
    prefill: tuple[int, int, int]
    decode: tuple[int, int, int]
    max_decode_queries: int  # in a head
    max_unsplit_keys: int = 2048  # more are split among groups,
    wanted_groups: int = 256  # up to this many in all


ATTENTION = Policies(
    "attention",
    gpu=AttentionPolicy((128, 32, 2), (512, 8, 4), max_decode_queries=8),
    plain_gpu=AttentionPolicy((64, 32, 1), (32, 8, 1), max_decode_queries=8, max_unsplit_keys=256),
    small_gpu={"prefill": (128, 16, 1), "decode": (256, 8, 2)},
    small_vendors=("amd",),  # whose compiler spills the large prefill
    cpu=AttentionPolicy((1, 1024, 1), (1, 1024, 1), max_decode_queries=0, wanted_groups=16),
    emulated=AttentionPolicy((32, 64, 1), (32, 16, 1), max_decode_queries=2, wanted_groups=16),
)
_MAX_STEPS = 1 << 14  # of one thread, which bounds its rounding error and its loops
_MIN_STEPS_PER_GROUP = 2


def launch_attention(p: AttentionProblem, out: Array, heads: int, features: tuple[int, int], compute: Scalar) -> None:
    """`heads` counts through batches. `features` are the keys' and the values'."""
    target, queries = out.device._target, int(p.queries)
    strides = [int(step) for array in (p.query, p.key, p.value) for step in array.strides[:3]]
    width = math.gcd(16 // p.key.flat.itemsize, *features, *strides)
    config, groups, splits = _plan(
        ATTENTION.pick(target), target, heads, queries, int(p.keys), features, width, compute
    )
    launch = flash_attention.options(group_size=config.threads).groups[groups * splits]
    if splits == 1:
        launch(p, config, out, 1)
        return
    partials = empty(heads * queries * splits * (features[1] + 2), compute, device=out.device)
    launch(p, config, partials, splits)
    merge_key_splits[out.size](partials, out, splits, features[1])


@functools.lru_cache(1024)
def _plan(
    policy: AttentionPolicy,
    target: Target,
    heads: int,
    queries: int,
    keys: int,
    features: tuple[int, int],
    width: int,
    compute: Scalar,
) -> tuple[AttentionConfig, int, int]:
    """The kernel's configuration, its groups for each split of the keys among groups, and the number of those."""
    is_decode = queries <= policy.max_decode_queries
    threads, lane_features, keys_per_step = policy.decode if is_decode else policy.prefill
    threads = min(threads, target.limits.max_group_size)
    subgroup = 1 if threads % target.subgroup_size else target.subgroup_size
    wanted_lanes = next_power_of_two(ceil_div(max(features), lane_features))
    lanes = math.gcd(subgroup, wanted_lanes, *[count // width for count in features])
    row_bytes = (features[1] + 4) * compute.size  # of shared memory, for each subgroup
    while is_decode and threads > subgroup and threads // subgroup * row_bytes > target.limits.max_shared_bytes:
        threads //= 2
    if max(features) > lane_features * lanes:
        keys_per_step = 1  # registers are short already
    key_splits = threads // lanes if is_decode else 1
    groups, step = heads * ceil_div(queries, threads // (lanes * key_splits)), key_splits * keys_per_step
    splits = ceil_div(keys, step * _MAX_STEPS)
    if keys > policy.max_unsplit_keys:
        splits = max(splits, min(policy.wanted_groups // groups, ceil_div(keys, max(step * _MIN_STEPS_PER_GROUP, 64))))
    return AttentionConfig(threads, lanes, key_splits, keys_per_step, width, *features, splits > 1), groups, splits
