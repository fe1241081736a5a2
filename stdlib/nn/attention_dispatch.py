"""Chooses and launches one of attention's kernels: by tiles for prompts, by blocks on a CPU, or a query at a time."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.scalars import F32, Scalar
from shoal.dsl.target import Target
from shoal.runtime.array.arrays import Array
from shoal.stdlib.collectives.mma.layouts import BLOCK, atom_for
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.integers import ceil_div, next_power_of_two, round_up
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.nn.attention_cpu import ROWS, CpuConfig, attend_on_cpu
from shoal.stdlib.nn.attention_kernels import AttentionConfig, AttentionProblem, attend_by_rows, merge_key_splits
from shoal.stdlib.nn.attention_tiles import TileConfig, flash_attention


@dataclass(frozen=True, eq=False)
class AttentionPolicy:
    # A query at a time. Each is a group's threads, the features for each lane, and the keys per step.
    prefill: tuple[int, int, int]
    decode: tuple[int, int, int]
    max_decode_queries: int  # in a head
    max_unsplit_keys: int = 2048  # more are split among groups,
    wanted_groups: int = 256  # up to this many in all
    shared_heads: int = 8  # the most that read their keys together to decode
    # By tiles, on plain threads and on tensor cores: a group's threads, and the most queries and keys in a block.
    tiles: tuple[int, int, int] = (128, 64, 64)
    mma_tiles: tuple[int, int, int] = (128, 128, 64)
    long_tiles: tuple[int, int, int] | None = None  # in place of `tiles`, if they still leave `wanted_groups`
    tile_registers: int = 64  # of a thread, for the weighted values, and again for a block of keys and one of values
    max_tile_features: int = 256
    max_tile_keys: int = 1 << 20  # for one group
    cpu_block: tuple[int, int] = (0, 0)  # queries and keys, if a thread takes a whole block


ATTENTION = Policies(
    "attention",
    gpu=AttentionPolicy((128, 32, 2), (512, 8, 4), max_decode_queries=8, long_tiles=(256, 128, 128)),
    plain_gpu=AttentionPolicy((64, 32, 1), (32, 8, 1), max_decode_queries=8, max_unsplit_keys=256, shared_heads=4),
    small_gpu={
        "prefill": (128, 16, 1),
        "decode": (256, 8, 2),
        "shared_heads": 2,
        "tiles": (128, 32, 32),
        "long_tiles": None,
        "mma_tiles": (128, 64, 32),
        "tile_registers": 32,
    },
    small_vendors=("amd",),  # whose compiler spills the large prefill
    cpu=AttentionPolicy(
        (1, 1024, 1), (1, 1024, 1), max_decode_queries=0, wanted_groups=16, max_tile_features=0, cpu_block=(64, 64)
    ),
    emulated=AttentionPolicy(
        (32, 64, 1),
        (32, 16, 1),
        max_decode_queries=2,
        wanted_groups=16,
        shared_heads=4,
        tiles=(32, 32, 32),
        mma_tiles=(32, 32, 32),
        max_tile_features=128,
        max_tile_keys=1 << 13,  # lavapipe cuts loops short after 65,535 iterations
    ),
)
_MAX_STEPS = 1 << 14  # of one thread, which bounds its rounding error and its loops
_MIN_STEPS_PER_GROUP = 2
_MIN_CPU_QUERIES = 3
_MIN_LONG_PROMPT = 1024
_MERGE_THREADS, _MAX_MERGE_LANES = 128, 8


def launch_attention(p: AttentionProblem, out: Array, heads: int, features: tuple[int, int], compute: Scalar) -> None:
    """Picks a kernel and launches it. `heads` counts through batches. `features` are the keys' and the values'."""
    target = out.device._target
    policy, grouped = ATTENTION.pick(target), math.gcd(p.heads // p.key_heads, p.heads // p.value_heads)
    if policy.cpu_block[0] and grouped * int(p.queries) >= _MIN_CPU_QUERIES:
        _launch_on_cpu(p, policy, out, heads, grouped, features, compute)
    elif compute is F32 and p.queries > policy.max_decode_queries and _suits_tiles(p, policy, out, features):
        _launch_tiles(p, policy, out, heads, features)
    else:
        _launch_rows(p, policy, out, heads, grouped, features, compute)


def _partials(out: Array, splits: int, features: int, compute: Scalar) -> Array:
    """Room for each split's rows of (acc..., m_i, l_i), which `_merge` combines."""
    return empty(out.size // features * splits * (features + 2), compute, device=out.device)


def _merge(partials: Array, out: Array, splits: int, features: int) -> None:
    target = out.device._target
    lanes = min(_MAX_MERGE_LANES, target.subgroup_size, next_power_of_two(splits)) if target.kind == "gpu" else 1
    launch = merge_key_splits.options(group_size=_MERGE_THREADS).groups[ceil_div(out.size * lanes, _MERGE_THREADS)]
    launch(partials, out, splits, features, lanes)


def _key_splits(policy: AttentionPolicy, groups: int, keys: int, step: int, longest: int) -> int:
    """Among how many groups to split the keys."""
    wanted = min(policy.wanted_groups // groups, ceil_div(keys, max(step * _MIN_STEPS_PER_GROUP, 64)))
    return max(ceil_div(keys, longest), wanted if keys > policy.max_unsplit_keys else 1)


def _launch_on_cpu(
    p: AttentionProblem,
    policy: AttentionPolicy,
    out: Array,
    heads: int,
    grouped: int,
    features: tuple[int, int],
    compute: Scalar,
) -> None:
    rows, (queries, keys) = grouped * int(p.queries), policy.cpu_block
    queries, room = min(queries, next_power_of_two(rows)), out.device._target.limits.max_shared_bytes // compute.size
    while (queries + keys) * (sum(features) + ROWS) + queries * (keys + 5) > room:
        if queries == 1:
            _launch_rows(p, policy, out, heads, grouped, features, compute)
            return
        queries, keys = queries // 2, max(keys // 2, ROWS)
    attend_on_cpu.groups[heads // grouped * ceil_div(rows, queries)](
        p, CpuConfig(queries, keys, *features), out, grouped
    )


def _suits_tiles(p: AttentionProblem, policy: AttentionPolicy, out: Array, features: tuple[int, int]) -> bool:
    """Whether all rows consist of whole, aligned vectors, and the scale keeps the order of the scores."""
    sizes = [out._layout.offset, features[1] * out.itemsize]
    for array, count in (p.query, features[0]), (p.key, features[0]), (p.value, features[1]):
        sizes += array.flat._layout.offset, *(int(step) * array.flat.itemsize for step in (count, *array.strides[:3]))
    return (
        math.gcd(*sizes) % WIDEST_ACCESS == 0 and max(features) <= policy.max_tile_features and 1e-30 < p.scale < 1e30
    )


def _launch_tiles(
    p: AttentionProblem, policy: AttentionPolicy, out: Array, heads: int, features: tuple[int, int]
) -> None:
    queries, keys, batches, own_heads = int(p.queries), int(p.keys), heads // int(p.heads), int(p.heads)
    q = p.query.unflattened((batches, own_heads, queries, features[0]))
    k = p.key.unflattened((batches, int(p.key_heads), keys, features[0]))
    v = p.value.unflattened((batches, int(p.value_heads), keys, features[1]))
    mask = p.mask and p.mask.unflattened((batches, own_heads, queries, keys))
    elements = tuple(x._array_type.element for x in (q, k, v))
    config, groups, splits = _plan_tiles(policy, out.device._target, heads, queries, keys, features, elements)
    launch = flash_attention.options(group_size=config.threads).groups[groups * splits]
    if splits == 1:
        launch(p, q, k, v, mask, out.reshape(batches, own_heads, 1, queries, -1), config)
        return
    partials = _partials(out, splits, features[1], F32)
    launch(p, q, k, v, mask, partials.reshape(batches, own_heads, queries, splits, -1).transpose(0, 1, 3, 2, 4), config)
    _merge(partials, out, splits, features[1])


@functools.lru_cache(1024)
def _plan_tiles(
    policy: AttentionPolicy,
    target: Target,
    heads: int,
    queries: int,
    keys: int,
    features: tuple[int, int],
    elements: tuple[Scalar, ...],
) -> tuple[TileConfig, int, int]:
    """The kernel's configuration, its groups for each split of the keys among groups, and the number of those."""
    kind = atom_for(target, elements[0], policy.mma_tiles[0], len(set(elements)) == 1).kind
    has_mma = kind != "simt"
    threads, block_queries, block_keys = policy.mma_tiles if has_mma else policy.tiles
    if not has_mma and policy.long_tiles and queries >= _MIN_LONG_PROMPT:
        is_busy = heads * (queries // policy.long_tiles[1]) >= policy.wanted_groups
        threads, block_queries, block_keys = policy.long_tiles if is_busy else policy.tiles
    padded = [round_up(count, BLOCK) for count in features]
    if kind == "cooperative" and block_queries * max(padded) > policy.tile_registers * threads:
        threads *= 2  # since these stage all their operands at each step, a larger block pays
    room, itemsize = policy.tile_registers * threads, max(element.size for element in elements)
    while block_queries > BLOCK and block_queries * max(padded) > room:
        block_queries //= 2
    while block_keys > BLOCK and block_keys * sum(padded) * itemsize > 4 * room:
        block_keys //= 2
    fewest = BLOCK * threads // target.subgroup_size  # that give each subgroup whole rows
    if has_mma and block_queries > fewest and heads * (queries // block_queries) < 2 * target.compute_units:
        block_queries = fewest
    groups = heads * ceil_div(queries, block_queries)
    splits = _key_splits(policy, groups, keys, block_keys, policy.max_tile_keys)
    return TileConfig(threads, block_queries, block_keys, padded[0], padded[1], has_mma, splits > 1), groups, splits


def _launch_rows(
    p: AttentionProblem,
    policy: AttentionPolicy,
    out: Array,
    heads: int,
    grouped: int,
    features: tuple[int, int],
    compute: Scalar,
) -> None:
    strides = [int(step) for array in (p.query, p.key, p.value) for step in array.strides[:3]]
    width = math.gcd(WIDEST_ACCESS // p.key.flat.itemsize, *features, *strides)
    sizes = heads, grouped, int(p.queries), int(p.keys)
    config, groups, splits = _plan_rows(policy, out.device._target, sizes, features, width, compute)
    launch = attend_by_rows.options(group_size=config.threads).groups[groups * splits]
    if splits == 1:
        launch(p, config, out, 1)
        return
    partials = _partials(out, splits, features[1], compute)
    launch(p, config, partials, splits)
    _merge(partials, out, splits, features[1])


@functools.lru_cache(1024)
def _plan_rows(
    policy: AttentionPolicy,
    target: Target,
    sizes: tuple[int, int, int, int],
    features: tuple[int, int],
    width: int,
    compute: Scalar,
) -> tuple[AttentionConfig, int, int]:
    """As `_plan_tiles`. `sizes` are the heads in all, those that share their keys, the queries and the keys."""
    heads, grouped, queries, keys = sizes
    is_decode = queries <= policy.max_decode_queries
    threads, lane_features, keys_per_step = policy.decode if is_decode else policy.prefill
    threads = min(threads, target.limits.max_group_size)
    subgroup = 1 if threads % target.subgroup_size else target.subgroup_size
    wanted_lanes = next_power_of_two(ceil_div(max(features), lane_features))
    lanes = math.gcd(subgroup, wanted_lanes, *[count // width for count in features])
    is_cramped = max(features) > lane_features * lanes  # registers are short already
    # Sharing leaves fewer groups, so it pays only where the keys can be split or groups are plenty.
    is_busy = keys > policy.max_unsplit_keys or heads * queries >= grouped * policy.wanted_groups
    most_shared = policy.shared_heads * F32.size // compute.size if is_decode and is_busy and not is_cramped else 1
    together = max(count for count in range(1, max(most_shared, 1) + 1) if grouped % count == 0)
    if together > 1:
        threads = max(threads // 2, subgroup)
    if is_cramped or together > 4:
        keys_per_step = 1 if is_cramped else ceil_div(keys_per_step, 2)
    row_bytes = together * (features[1] + 4) * compute.size  # of shared memory, for each subgroup
    while is_decode and threads > subgroup and threads // subgroup * row_bytes > target.limits.max_shared_bytes:
        threads //= 2
    key_splits = threads // lanes if is_decode else 1
    groups, step = heads // together * ceil_div(queries, threads // (lanes * key_splits)), key_splits * keys_per_step
    splits = _key_splits(policy, groups, keys, step, step * _MAX_STEPS)
    config = AttentionConfig(threads, lanes, key_splits, keys_per_step, together, width, *features, splits > 1)
    return config, groups, splits
