"""The sizes of `matmul`'s tiles and blocks for each class of device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True)
class TiledPolicy:
    threads: int
    tile_m: int
    tile_n: int
    tile_k: int  # in elements of 4 bytes for SIMT, and of 2 for tensor cores
    stages: int = 2
    async_stages: int = 0  # in their place, where PTX's `cp.async` can fill them and there is room
    band_height: int = 8
    unrolls: bool = True  # SIMT unrolls its loop over `tile_k`
    small: tuple[int, int, int] = (128, 64, 64)  # threads, M and N where large tiles leave the device idle
    groups_per_unit: int = 2  # K is split until each compute unit has up to this many groups,
    min_k_per_split: int = 256  # or the splits are this short


@dataclass(frozen=True)
class SkinnyPolicy:
    threads: int
    k_threads: tuple[int, ...]  # the choices, in rising order
    k_major_lines: int  # of the large operand in a block, if it is K-major
    mn_major_bytes: int  # or else the bytes of one load across its lines,
    mn_major_k_step: int  # and the number of such loads at a time
    thin_lines: int  # of the thin operand in a block
    max_thin: int  # operands of up to this many rows or columns are thin
    min_steps: int = 4  # that a thread should take along K
    wanted_threads: int = 1 << 17  # to keep the device busy
    max_k_per_split: int = 1 << 30  # for every kernel, not only the skinny one


@dataclass(frozen=True)
class CpuPolicy:
    is_used: bool
    cache_block: tuple[int, int, int] = (128, 256, 32)  # M, N, K
    register_block: tuple[int, int] = (4, 4)  # M, K


CPU = Policies("matmul_cpu", gpu=CpuPolicy(False), cpu=CpuPolicy(True), emulated=CpuPolicy(False))

_SMALL = TiledPolicy(64, 32, 32, 8, unrolls=False, small=(64, 32, 32))
SIMT = Policies(
    "matmul",
    gpu=TiledPolicy(256, 128, 128, 16),
    small_gpu={"tile_m": 64, "tile_n": 64, "small": (256, 64, 64)},
    cpu=_SMALL,
    emulated=_SMALL,
)

# Convolutions have few tiles and a long K, so they rely on split-K, with tiles of which several fit in a compute unit.
_GATHERING = TiledPolicy(128, 64, 128, 8, groups_per_unit=4, min_k_per_split=128)
IMPLICIT = Policies(
    "convolution",
    gpu=_GATHERING,
    small_gpu={"threads": 256, "tile_n": 64, "tile_k": 16, "small": (256, 64, 64), "groups_per_unit": 2},
    cpu=_SMALL,
    emulated=_SMALL,
)

_SMALL_MMA = TiledPolicy(64, 32, 32, 32, small=(64, 32, 32))
MMA = Policies(
    "matmul_mma", gpu=TiledPolicy(128, 128, 128, 64, stages=1, async_stages=3), cpu=_SMALL_MMA, emulated=_SMALL_MMA
)

# Each warpgroup takes 64 rows, and all of the columns.
_WARPGROUPS = TiledPolicy(
    256, 128, 256, 64, async_stages=4, small=(256, 128, 128), groups_per_unit=1, min_k_per_split=1024
)
WARPGROUP_MMA = Policies("matmul_warpgroups", gpu=_WARPGROUPS, cpu=_WARPGROUPS, emulated=_WARPGROUPS)

_SKINNY = SkinnyPolicy(128, (1, 8, 32, 128), 4, 16, 4, 4, max_thin=8)
SKINNY = Policies(
    "matmul_skinny",
    gpu=_SKINNY,
    plain_gpu=replace(_SKINNY, k_threads=(1, 8, 32)),
    # A CPU needs few splits to keep it busy, so their length is bounded for the sake of the rounding error.
    cpu=SkinnyPolicy(1, (1,), 4, 32, 1, 2, max_thin=4, wanted_threads=64, max_k_per_split=1 << 15),
    # lavapipe cuts loops short after 65,535 iterations.
    emulated=SkinnyPolicy(32, (1, 8), 2, 16, 1, 2, max_thin=4, wanted_threads=1 << 9, max_k_per_split=1 << 14),
)
