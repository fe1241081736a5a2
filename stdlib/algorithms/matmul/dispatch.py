"""Chooses a GEMM's kernel, tile sizes and split-K. Both operands come with the axes (batch..., M or N, K)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type
from shoal.runtime.array.layout import MAX_ELEMENTS, Layout
from shoal.runtime.jit.kernels import Launch
from shoal.stdlib.algorithms.matmul.cpu import CpuConfig, gemm_cpu
from shoal.stdlib.algorithms.matmul.epilogue import EpilogueConfig
from shoal.stdlib.algorithms.matmul.policies import (
    CPU,
    MMA,
    SIMT,
    SKINNY,
    WARPGROUP_MMA,
    CpuPolicy,
    SkinnyPolicy,
    TiledPolicy,
)
from shoal.stdlib.algorithms.matmul.shapes import contiguous_last, is_aligned
from shoal.stdlib.algorithms.matmul.skinny import SkinnyConfig, SkinnyOperand, gemm_skinny
from shoal.stdlib.algorithms.matmul.tiled import TiledConfig, TiledOperand, gemm_tiled
from shoal.stdlib.collectives.mma import layouts
from shoal.stdlib.collectives.mma.layouts import QUAD, MmaAtom, accumulator_type
from shoal.stdlib.collectives.tile_load import MAX_VECTOR_WIDTH
from shoal.stdlib.core.integers import ceil_div, next_power_of_two, round_up

_DEFAULT_COMPUTE_UNITS = 64  # where a GPU doesn't say how many it has
_MIN_TILE = 16
_LARGE_MMA_TILE_BYTES = 32 << 10  # of shared memory
_MIN_WARPGROUP_STAGES = 3  # two that are being multiplied, and one that is being filled
_MIN_K_PER_SPLIT = 256
_MAX_REDUCTION_BYTES = 16 << 10  # of sums that a skinny group passes through shared memory
_MIN_FMAS_TO_PAD = 1 << 27  # from here, tensor cores gain more from aligned operands than a copy costs

_TileShape: TypeAlias = tuple[int, int, int]  # threads, M and N


class GemmPolicies(NamedTuple):
    simt: TiledPolicy
    mma: TiledPolicy
    warpgroup_mma: TiledPolicy
    skinny: SkinnyPolicy
    cpu: CpuPolicy

    @classmethod
    def pick(cls, target: Target) -> GemmPolicies:
        tiled = SIMT.pick(target), MMA.pick(target), WARPGROUP_MMA.pick(target)
        return cls(*tiled, SKINNY.pick(target), CPU.pick(target))


@dataclass(frozen=True)
class GemmProblem:
    a: Layout
    b: Layout
    element: Scalar  # to which both operands convert
    target: Target
    epilogue: EpilogueConfig
    b_is_implicit: bool = False  # it is an `ImplicitOperand`, which the skinny kernel doesn't take

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The matrices in the batch, M, N and K."""
        batches = math.prod(map(max, self.a.shape[:-2], self.b.shape[:-2]))
        return batches, self.a.shape[-2], self.b.shape[-2], self.a.shape[-1]

    @property
    def operands(self) -> tuple[tuple[Layout, bool], tuple[Layout, bool]]:
        """Each as its kernel takes it, and whether it is K-major."""
        return contiguous_last(self.a), (self.b, False) if self.b_is_implicit else contiguous_last(self.b)


@dataclass(frozen=True)
class GemmPlan:
    """`launch` takes the operands in these layouts, the output, the `EpilogueOp`, and then `arguments`."""

    launch: Launch
    a: Layout
    b: Layout
    arguments: tuple[int | TiledConfig | SkinnyConfig | CpuConfig, ...]
    splits: int  # of K; with several, the output is their raw sums, one whole result after another
    is_swapped: bool = False  # it takes B first
    pad_to: int = 0  # if positive, it would pay to copy the operands with K padded to a multiple of this
    stand_in: GemmPlan | None = None  # one with other tiles, whose sums have the same bits


def plan_gemm(problem: GemmProblem, policies: GemmPolicies) -> GemmPlan:
    (_, m, n, k), (simt, mma, warpgroup_mma, skinny, cpu) = problem.sizes, policies
    is_thin = min(m, n) <= skinny.max_thin and not problem.b_is_implicit
    if (max(m, n) <= _MIN_TILE or k < QUAD) and not problem.b_is_implicit:
        return _plan_skinny(problem, skinny)
    if cpu.is_used and (not is_thin or (n > m and not contiguous_last(problem.b)[1])):
        return _plan_cpu(problem, cpu, skinny.max_k_per_split)
    if is_thin:
        return _plan_skinny(problem, skinny)
    is_uniform = problem.a.element is problem.b.element is problem.element
    atom = layouts.atom_for(problem.target, problem.element, mma.threads, is_uniform)
    if atom.kind == "simt":
        return _plan_tiled(problem, replace(atom, unrolls=simt.unrolls), simt, skinny.max_k_per_split)
    if _suits_warpgroups(problem, atom, warpgroup_mma):
        return _plan_tiled(problem, replace(atom, kind="warpgroup"), warpgroup_mma, skinny.max_k_per_split)
    mma = replace(mma, tile_k=mma.tile_k * 2 // problem.element.size)
    return _plan_tiled(problem, atom, mma, skinny.max_k_per_split)


def _suits_warpgroups(problem: GemmProblem, atom: MmaAtom, policy: TiledPolicy) -> bool:
    """`wgmma` needs operands that `cp.async` can copy, and gains only if its large tiles keep half the device busy."""
    (_, m, n, _), (_, tile_m, tile_n), target = problem.sizes, policy.small, problem.target
    if not target.has("warpgroup_mma") or problem.element.size != 2 or problem.b_is_implicit:
        return False
    tiles = _tile_count(problem, tile_m, tile_n)
    is_large = 2 * tiles >= target.compute_units and 2 * m > tile_m and 2 * n > tile_n
    return is_large and all(is_aligned(layout, atom.vector_width) for layout, _ in problem.operands)


def _split_k(problem: GemmProblem, wanted: int, step: int, shortest: int, longest: int) -> tuple[int, int]:
    """The number of splits of K, and their length, which is a multiple of `step`."""
    batches, m, n, k = problem.sizes
    room = min(MAX_ELEMENTS, problem.target.limits.max_array_bytes // 8) // (batches * m * n)
    splits = max(1, min(max(min(wanted, k // shortest), ceil_div(k, longest)), room))
    k_per_split = min(round_up(ceil_div(k, splits), step), MAX_ELEMENTS)
    return ceil_div(k, k_per_split), k_per_split


def _plan_tiled(problem: GemmProblem, atom: MmaAtom, policy: TiledPolicy, max_k_per_split: int) -> GemmPlan:
    (batches, m, n, k), target = problem.sizes, problem.target
    units = target.compute_units or _DEFAULT_COMPUTE_UNITS if target.kind == "gpu" else 1
    shape, other_shape = _tile_shapes(problem, atom, policy, units)
    config = _tiled_config(problem, atom, policy, *shape)
    tile_k = config.a.layout.shape[1]
    wanted = policy.groups_per_unit * units // _tile_count(problem, *config.acc.shape)
    splits, k_per_split = _split_k(problem, wanted, tile_k, policy.min_k_per_split, max_k_per_split)
    epilogue = problem.epilogue if splits == 1 else EpilogueConfig(is_aligned=n % QUAD == 0)
    is_slowed = atom.kind != "simt" and not (config.a.is_aligned and config.b.is_aligned)
    pad_to = atom.vector_width if is_slowed and batches * m * n * k >= _MIN_FMAS_TO_PAD else 0
    (a, _), (b, _) = problem.operands

    def plan_with(config: TiledConfig, threads: int) -> GemmPlan:
        launch = gemm_tiled.options(group_size=threads).groups[_tile_count(problem, *config.acc.shape) * splits]
        return GemmPlan(launch, a, b, (k_per_split, replace(config, epilogue=epilogue)), splits, pad_to=pad_to)

    plan = plan_with(config, shape[0])
    if other_shape == shape or atom.kind == "warpgroup" or problem.b_is_implicit:
        return plan
    # With the same instruction, steps and splits, each sum takes its terms in the same order whatever the tile.
    other = _tiled_config(problem, atom, policy, *other_shape)
    return replace(plan, stand_in=plan_with(other, other_shape[0])) if other.a.layout.shape[1] == tile_k else plan


def _tile_shapes(problem: GemmProblem, atom: MmaAtom, policy: TiledPolicy, units: int) -> tuple[_TileShape, _TileShape]:
    """The shape that suits these sizes, and the one that other sizes get, which may be the same."""
    (_, m, n, _), target = problem.sizes, problem.target
    small, large = policy.small, (policy.threads, policy.tile_m, policy.tile_n)
    is_cramped = atom.kind != "simt" and target.limits.max_shared_bytes < _LARGE_MMA_TILE_BYTES
    is_gathered = atom.kind != "simt" and problem.b_is_implicit  # a large tile's loads would need too many registers
    if accumulator_type(problem.element).size == 8 or is_cramped or is_gathered:
        return small, small
    is_idle = _tile_count(problem, policy.tile_m, policy.tile_n) < units
    return (small, large) if is_idle or min(m, n) <= small[1] else (large, small)


def _tile_count(problem: GemmProblem, tile_m: int, tile_n: int) -> int:
    batches, m, n, _ = problem.sizes
    return batches * ceil_div(m, tile_m) * ceil_div(n, tile_n)


def _tiled_config(
    problem: GemmProblem, atom: MmaAtom, policy: TiledPolicy, threads: int, tile_m: int, tile_n: int
) -> TiledConfig:
    """The layouts and the stages for tiles of this shape."""
    word, room = accumulator_type(problem.element).size, problem.target.limits.max_shared_bytes
    if atom.kind == "warpgroup":
        atom = layouts.warpgroup_atom(atom, tile_n)
    (a, a_is_k_major), (b, b_is_k_major) = problem.operands

    # Where shared memory is short, the second stage goes first, and then half of a step.
    staging = threads // atom.threads * atom.shape[0] * atom.shape[1] * word * (atom.kind == "cooperative")
    for stages, tile_k in ((policy.stages, policy.tile_k), (1, policy.tile_k), (1, policy.tile_k // 2)):
        a_tile = layouts.operand_layout(atom, public_type(a.element), (tile_m, tile_k), not a_is_k_major)
        b_tile = layouts.operand_layout(atom, public_type(b.element), (tile_k, tile_n), b_is_k_major)
        if stages * (a_tile.size + b_tile.size) * atom.vector_words * word + staging <= room:
            break
    left = TiledOperand(a_tile, a_is_k_major, is_aligned(a, atom.vector_width))
    right = TiledOperand(b_tile, b_is_k_major, is_aligned(b, atom.vector_width), problem.b_is_implicit)
    is_async = atom.kind in ("ptx", "warpgroup") and left.is_aligned and right.is_aligned and not problem.b_is_implicit
    is_async &= 1 < policy.async_stages <= room // ((a_tile.size + b_tile.size) * WIDEST_ACCESS)
    stages = policy.async_stages if is_async else stages
    if atom.kind == "warpgroup" and not (is_async and stages >= _MIN_WARPGROUP_STAGES):
        raise ValueError(f"wgmma needs at least {_MIN_WARPGROUP_STAGES} stages that fit in shared memory: {policy}")
    acc = layouts.accumulator_layout(atom, (tile_m, tile_n), threads)
    return TiledConfig(acc, left, right, stages, policy.band_height, problem.epilogue, is_async)


def _plan_cpu(problem: GemmProblem, policy: CpuPolicy, max_k_per_split: int) -> GemmPlan:
    (_, m, _, _), sums = problem.sizes, accumulator_type(problem.element)
    (mc, nc, kc), (mr, kr) = policy.cache_block, policy.register_block
    while (mc * nc + (mc + nc) * kc) * sums.size > problem.target.limits.max_shared_bytes:
        mc, nc, kc = mc // 2, nc // 2, max(kc // 2, kr)
    tiles = _tile_count(problem, mc, nc)
    wanted = problem.target.compute_units // tiles
    splits, k_per_split = _split_k(problem, wanted, kc, _MIN_K_PER_SPLIT, max_k_per_split)
    (a, a_is_k_major), (b, b_is_k_major) = problem.operands
    epilogue = EpilogueConfig(problem.epilogue.takes_column and splits == 1)
    registers = min(mr, next_power_of_two(m)), kr
    config = CpuConfig(
        (mc, nc, kc), registers, a_is_k_major, b_is_k_major, public_type(sums), epilogue, problem.b_is_implicit
    )
    return GemmPlan(gemm_cpu.groups[tiles * splits], a, b, (k_per_split, config), splits)


def _plan_skinny(problem: GemmProblem, policy: SkinnyPolicy) -> GemmPlan:
    (batches, m, n, k), sums, threads = problem.sizes, accumulator_type(problem.element), policy.threads
    is_swapped = n > m or (min(m, n) > policy.thin_lines and not contiguous_last(problem.b)[1])
    a, is_k_major = contiguous_last(problem.b if is_swapped else problem.a)
    b, thin_is_k_major = contiguous_last(problem.a if is_swapped else problem.b)
    many, few = (n, m) if is_swapped else (m, n)
    max_lines = policy.k_major_lines if is_k_major else policy.mn_major_bytes // max(2, a.element.size)
    lines, thin_lines = min(max_lines, next_power_of_two(many)), min(policy.thin_lines, next_power_of_two(few))
    k_step = min(WIDEST_ACCESS // a.element.size, MAX_VECTOR_WIDTH) if is_k_major else policy.mn_major_k_step
    large = SkinnyOperand(lines, is_k_major, is_aligned(a, k_step if is_k_major else lines))
    if is_k_major and not large.is_aligned and threads > 1:
        k_step = 1  # so that the loads still coalesce
    thin = SkinnyOperand(thin_lines, thin_is_k_major, is_aligned(b, k_step if thin_is_k_major else thin_lines))
    blocks = batches * ceil_div(many, lines) * ceil_div(few, thin_lines)

    # Unless the operand is K-major, threads along K leave fewer to coalesce, so there are no more than the work needs.
    limit = k // (k_step * policy.min_steps)
    if not is_k_major:
        limit = min(limit, max(threads // 32, threads // blocks))
    fits = lines * thin_lines * sums.size * threads <= _MAX_REDUCTION_BYTES
    k_threads = max(count for count in policy.k_threads if count == 1 or (count <= limit and fits))
    if not is_k_major and fits and k_threads < threads // 32 <= limit:
        k_threads = threads // 32
    wanted, shortest = policy.wanted_threads // (blocks * k_threads), k_threads * k_step * policy.min_steps * 4
    splits, k_per_split = _split_k(problem, wanted, k_step, shortest, policy.max_k_per_split)

    epilogue = EpilogueConfig(problem.epilogue.takes_column and splits == 1)
    config = SkinnyConfig(threads, k_threads, k_step, large, thin, is_swapped, public_type(sums), epilogue)
    launch = gemm_skinny.options(group_size=threads).groups[ceil_div(blocks * splits * k_threads, threads)]
    return GemmPlan(launch, a, b, (k_per_split, blocks * splits, config), splits, is_swapped)
