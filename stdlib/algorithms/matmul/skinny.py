"""Products that gain nothing from shared tiles: with a thin operand, of tiny matrices, or on a CPU.

A team of threads makes one block of the result, from a few lines of each operand. Its members take turns along the
summed axis. One operand is read in wide loads whichever way it lies; the other is small enough to stay in the cache.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.tiles import assume_aligned
from shoal.dsl.intrinsics import assume, local_index, type_of
from shoal.dsl.language import barrier, group_id, load, shared
from shoal.dsl.types import Const
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import Delivery, deliver, matrices_of, split
from shoal.stdlib.collectives.mma.simt import dot


@dataclass(frozen=True)
class Lines:
    """One operand. It is passed with the axis along which its elements are adjacent last."""

    count: int  # of rows or columns in a block
    is_deep: bool  # that axis is the summed one
    is_wide: bool  # it is aligned for whole runs


@dataclass(frozen=True)
class Blocking:
    threads: int
    team: int
    run: int  # the products that a thread takes at a time
    large: Lines
    thin: Lines
    is_swapped: bool  # the large operand is the right one
    sums: Any
    delivery: Delivery


def _sizes(lines: Lines, x: Any) -> tuple[int, int]:
    """The number of rows or columns, and the length of the summed axis."""
    return x.shape[-2:] if lines.is_deep else (x.shape[-1], x.shape[-2])


def _factors(lines: Lines, x: Any, first: int, depth: int, run: int, sums: Any) -> Any:
    """For each row or column of the block, `run` elements. Those past the last one repeat it."""
    places = tuple(min(first + k, _sizes(lines, x)[0] - 1) if k else first for k in range(lines.count))
    found: Any
    if not lines.is_wide:
        found = [
            [x[(place, depth + k) if lines.is_deep else (depth + k, place)] for k in range(run)] for place in places
        ]
    elif lines.is_deep:
        found = [load(assume_aligned(x, run), (place, depth), run) for place in places]
    else:
        across = [load(assume_aligned(x, lines.count), (depth + k, first), lines.count) for k in range(run)]
        found = [[line[k] for line in across] for k in range(lines.count)]
    return [[sums(value) for value in line] for line in found]


def _shuffled_sum(value: Any, width: int) -> Any:
    return value if width == 1 else _shuffled_sum(value + lanes.shuffle_xor(value, width // 2), width // 2)


def _team_sums(plan: Blocking, sums: tuple[Any, ...], member: int, slot: int) -> tuple[Any, ...]:
    """Only the first member gets the whole team's."""
    if plan.team == 1:
        return sums
    width = min(plan.team, lanes.size()) if plan.large.is_deep else 1
    own = tuple(_shuffled_sum(value, width) for value in sums)
    if width == plan.team:
        return own
    parts = shared(type_of(own), (plan.team // width, plan.threads // plan.team))
    if member % width == 0:
        parts[member // width, slot] = own
    barrier()
    if member == 0:
        for part in range(1, plan.team // width):
            other = parts[part, slot]
            own = tuple(own[k] + other[k] for k in range(len(own)))
    return own


@kernel
def multiply_directly(a: Any, b: Any, out: Any, finish: Any, piece: int, blocks: int, plan: Const[Blocking]) -> None:
    """`a` is the large operand. Each layer sums `piece` products, a whole number of runs."""
    large, thin, team, run = plan.large, plan.thin, plan.team, plan.run
    (many, depth), few = _sizes(large, a), _sizes(thin, b)[0]
    # Neighbouring threads read neighbouring elements of the large operand.
    slots, thread = plan.threads // team, local_index()
    slot, member = (thread // team, thread % team) if large.is_deep else (thread % slots, thread // slots)
    block = group_id() * slots + slot
    rest, along = split(min(block, blocks - 1), (many - 1) // large.count + 1)
    layer, beside = split(rest, (few - 1) // thin.count + 1)
    number, x, y = matrices_of(a, b, layer)
    i, j = along * large.count, beside * thin.count

    def added(sums: tuple[Any, ...], position: int, count: int) -> tuple[Any, ...]:
        xs, ys = _factors(large, x, i, position, count, plan.sums), _factors(thin, y, j, position, count, plan.sums)
        return tuple(dot(xs[k % large.count], ys[k // large.count], sums[k]) for k in range(len(sums)))

    first = assume(number * piece, low=0, multiple_of=run)
    length = min(piece, depth - first)
    sums = (plan.sums(0),) * (large.count * thin.count)
    for turn in range(member, length // run, team):
        sums = added(sums, first + turn * run, run)
    if run > 1 and not (large.is_deep and large.is_wide):
        for position in range(length // run * run + member, length, team):
            sums = added(sums, first + position, 1)
    sums = _team_sums(plan, sums, member, slot)

    if member == 0 and block < blocks:
        for k, value in enumerate(sums):
            own, other = i + k % large.count, j + k // large.count
            row, rows, column, columns = (other, few, own, many) if plan.is_swapped else (own, many, other, few)
            if row < rows:
                deliver(plan.delivery, finish, out, layer * rows + row, column, columns, (value,))
