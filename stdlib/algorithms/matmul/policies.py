"""The sizes of `matmul`'s tiles and blocks for each class of device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True)
class TilePolicy:
    threads: int
    rows: int
    columns: int
    depth: int  # of one step: in elements of 4 bytes for plain threads, and of 2 for tensor cores
    stages: int = 2
    band: int = 8
    unrolls: bool = True  # plain threads have no loop within a step
    small: tuple[int, int, int] = (128, 64, 64)  # threads, rows and columns where large tiles leave the device idle


@dataclass(frozen=True)
class DirectPolicy:
    threads: int
    teams: tuple[int, ...]  # the sizes to choose from, in rising order
    deep_lines: int  # of the large operand in a block, if each runs along the summed axis
    flat_bytes: int  # or else of one line across it
    flat_run: int  # and then the number of those lines that are read at a time
    thin_lines: int
    thin: int  # operands of up to this many rows or columns are thin
    turns: int = 4  # that a thread should have, at least
    wanted_threads: int = 1 << 17  # to keep the device busy
    longest_piece: int = 1 << 30  # of the summed axis


@dataclass(frozen=True)
class SerialPolicy:
    is_used: bool
    rows: int = 128
    columns: int = 256
    depth: int = 32
    held: tuple[int, int] = (4, 4)


SERIAL = Policies("matmul_serial", gpu=SerialPolicy(False), cpu=SerialPolicy(True), emulated=SerialPolicy(False))

_EMULATED = TilePolicy(64, 32, 32, 8, unrolls=False, small=(64, 32, 32))
TILES = Policies("matmul", gpu=TilePolicy(256, 128, 128, 16), cpu=_EMULATED, emulated=_EMULATED)

_EMULATED_CORES = TilePolicy(64, 32, 32, 32, small=(64, 32, 32))
CORES = Policies(
    "matmul_cores", gpu=TilePolicy(128, 128, 128, 64, stages=1), cpu=_EMULATED_CORES, emulated=_EMULATED_CORES
)

_DIRECT = DirectPolicy(128, (1, 8, 32, 128), 4, 16, 4, 4, thin=8)
DIRECT = Policies(
    "matmul_direct",
    gpu=_DIRECT,
    plain_gpu=replace(_DIRECT, teams=(1, 8, 32)),
    cpu=DirectPolicy(1, (1,), 4, 32, 1, 2, thin=4, wanted_threads=64),
    # lavapipe cuts loops short after 65,535 iterations.
    emulated=DirectPolicy(32, (1, 8), 2, 16, 1, 2, thin=4, wanted_threads=1 << 9, longest_piece=1 << 14),
)
