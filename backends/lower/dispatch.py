"""The host's side of a launch: its class, the shape of its groups, and the dispatches that cover it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from shoal.backends.interface import Groups
from shoal.backends.optimize.launch_policy import policy_for
from shoal.dsl.ir.nodes import Axis, Var
from shoal.dsl.target import Target

# A build for any class is right for every shape. The classes only decide what is fast.
GENERAL, LONG, PLANE = "general", "long", "plane"

_LINE_BITS = 5  # threads along the last axis that fill a cache line


def grid_class(shape: tuple[int, ...], target: Target) -> str:
    """Which of a non-cooperative kernel's builds suits a launch of this shape."""
    policy = policy_for(target)
    if math.prod(shape) < policy.large_launch:
        return GENERAL
    is_long = shape[-1] >= policy.long_axis
    is_plane = len(shape) > 1 and shape[-2] >= policy.plane_axes[0] and shape[-1] >= policy.plane_axes[1]
    if is_plane and not (is_long and policy.chunk):  # a CPU goes down columns only where rows are short
        return PLANE
    return LONG if is_long else GENERAL


@dataclass(frozen=True)
class DispatchGrid:
    """The last axis runs along x, and those before it along y and z."""

    axes: tuple[Axis, ...]
    tile: tuple[int, ...]  # the launch's threads that a group covers on each axis
    tile_bits: tuple[Var, ...]  # or, if there are these, the parameters that take a tile's logarithms
    max_dispatch: tuple[int, int, int]

    def dispatches(self, shape: Sequence[int]) -> list[tuple[Groups, dict[Var, int]]]:
        if 0 in shape:
            return []
        tile, common = self.tile, {axis.size: size for axis, size in zip(self.axes, shape, strict=True)}
        if self.tile_bits:
            bits = fit_tile(shape, math.prod(tile).bit_length() - 1)
            tile = tuple(1 << each for each in bits)
            common.update(zip(self.tile_bits, bits, strict=True))
        counts = [-(-size // step) for size, step in zip(shape, tile, strict=True)]
        steps, is_split = list[int](), False
        for count, limit in zip(reversed(counts), self.max_dispatch, strict=False):
            steps.insert(0, 1 if is_split else limit)  # so that groups still start in ascending order
            is_split = is_split or count > limit
        dispatches = []
        for firsts in itertools.product(*map(range, [0] * len(counts), counts, steps)):
            sizes = [min(step, count - first) for step, count, first in zip(steps, counts, firsts, strict=True)]
            z, y, x = [1, 1, 1, *sizes][-3:]
            starts = {axis.first_group: first for axis, first in zip(self.axes, firsts, strict=True)}
            dispatches.append(((x, y, z), common | starts))
        return dispatches


def fit_tile(shape: Sequence[int], bits: int) -> list[int]:
    """Shares `2**bits` threads among the axes: whole lines along the last, and few past any edge."""
    fitted: list[int] = []
    for position in range(len(shape) - 1, 0, -1):
        size = shape[position]
        outer = sum((each - 1).bit_length() for each in shape[:position])
        taken = min((size - 1).bit_length(), bits, max(_LINE_BITS + 1, bits - outer))
        least = 0 if fitted else _LINE_BITS
        while taken > least and -size % (1 << taken) > size // 4:
            taken -= 1
        fitted.insert(0, taken)
        bits -= taken
    return [bits, *fitted]
