"""Teams: a power of two of neighbouring threads in a group, which share one row of the work."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, group_threads, local_index, static, type_of
from shoal.dsl.language import barrier, group_id, shared
from shoal.stdlib.collectives.reduce_scan import powers_of_two
from shoal.stdlib.core.element_ops import tree_reduce
from shoal.stdlib.core.operator_traits import Operator


def next_power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def _stages(width: int, team: int) -> tuple[tuple[int, int], ...]:
    """For each trip through shared memory: the threads that already agree, and how many such sets it joins."""
    if width >= team:
        return ()
    count = team // width if team <= 16 * width else 8
    return ((width, count), *_stages(width * count, team))


def team_and_member(team: int) -> tuple[int, int]:
    """The thread's team, counted through all groups, and its place in it."""
    return assume(group_id() * (group_threads() // team) + local_index() // team, low=0), local_index() % team


def lanes_among(team: int) -> int:
    """How many of a team's threads can exchange values without shared memory."""
    return 1 if team == 1 else static(int, min(team, lanes.size()))


def fold_across_lanes(value: Any, op: Operator, nearest: int, width: int) -> Any:
    """The total, in each of them, of the lanes that are multiples of `nearest` apart within `width`."""
    for distance in static(powers_of_two, width, nearest):
        value = op(value, lanes.shuffle_xor(value, distance))
    return value


def fold_across_team(value: Any, op: Operator, team: int, nearest: int = 1) -> Any:
    """The total, in every member. `op` commutes. Each `nearest` neighbours hold one value, which counts once."""
    value = fold_across_lanes(value, op, nearest, lanes_among(team))
    for agreeing, count in static(_stages, lanes_among(team), team):
        partials = shared(type_of(value), group_threads() // agreeing)
        if local_index() % agreeing == 0:
            partials[local_index() // agreeing] = value
        barrier()
        first = local_index() // (agreeing * count) * count
        value = tree_reduce(op, tuple(partials[first + k] for k in range(count)))
    return value
