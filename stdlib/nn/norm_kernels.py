"""The kernel that normalises lines: a team takes each one, and keeps it in registers if it fits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import unroll
from shoal.dsl.types import Const
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import fold_across_team, next_power_of_two, team_and_member
from shoal.stdlib.collectives.tile_load import ceil_div, load_vector, max_vector_width
from shoal.stdlib.core.element_ops import put_vector, tree_reduce
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True, eq=False)
class LinePolicy:
    threads: int  # in a group, unless a team needs more
    widest: int  # team
    items: int  # that a thread takes before the team grows
    held: int  # the most elements that a thread keeps in registers; longer lines are read for each pass
    depth: int = 4  # loads in flight, in a line that isn't held
    columns: int = 1 << 14  # with this many lines across the last axis, each gets one thread


LINES = Policies(
    "normalize",
    gpu=LinePolicy(threads=128, widest=1024, items=16, held=64),
    plain_gpu=LinePolicy(threads=128, widest=256, items=16, held=64),
    cpu=LinePolicy(threads=1, widest=64, items=1 << 14, held=0, depth=2, columns=1),
    emulated=LinePolicy(threads=32, widest=256, items=512, held=0, depth=2, columns=32),
)
_LONGEST_COLUMN = 1 << 12  # for one thread, which bounds its rounding error and its loops


@kernel
def normalize_lines(
    rule: Any,
    source: Any,
    out: Any,
    lines: int,
    length: int,
    inner: Any,
    team: Const[int],
    depth: Const[int],
    run: Const[int],
    is_held: Const[bool],
) -> None:
    """`rule.apply(fold, write, length)` does the arithmetic. A line's elements lie `inner` apart, if that is given."""
    number, member = team_and_member(team)
    step = 1 if inner is None else assume(inner, low=1)
    start, end = number // step * length * step + number % step, length if number < lines else 0
    zeros = (source.dtype(0),) * run

    def read(done: int) -> tuple[Any, ...]:
        # A thread reads only what it will write, so the result can replace the input.
        places = [done + member * run + k * team * run for k in range(depth)]
        return tuple((at, load_vector(source, start + at * step, run) if at < end else zeros) for at in places)

    held = read(0) if is_held else ()

    def batches() -> Any:
        return (0,) if is_held else range(0, length, team * depth * run)

    def fold(term: Callable[[Any], Any], op: Operator, nothing: float) -> Any:
        total = rule.working(nothing)
        for done in batches():
            for at, values in held if is_held else read(done):
                joined = op(total, tree_reduce(op, tuple(term(rule.working(value)) for value in values)))
                total = joined if at < end else total
        return fold_across_team(total, op, team)

    def write(results: Callable[[tuple[Any, ...], int], tuple[Any, ...]]) -> None:
        for done in batches():
            runs = held if is_held else read(done)
            for k in unroll(depth):
                at, values = runs[k]
                if at < end:
                    first = assume(start + at * step, low=0, multiple_of=run)
                    put_vector(out, first, results(tuple(rule.working(value) for value in values), at))

    rule.apply(fold, write, length)


def normalize(rule: Any, source: Any, out: Any, length: int, inner: int, device: Device) -> None:
    """`source` and `out` have one axis, which isn't empty."""
    policy, lines = LINES.pick(device._target), source.shape[0] // length
    run = 1 if inner > 1 else min(max_vector_width(source), length & -length)
    widest = min(policy.widest, device.limits.max_group_size)
    team = min(next_power_of_two(ceil_div(length, max(policy.items, run))), widest)
    if inner > 1 and length <= _LONGEST_COLUMN and lines >= policy.columns:
        team = 1
    threads, loads = max(team, min(policy.threads, widest)), ceil_div(length, team * run)
    is_held = loads * run <= policy.held
    depth = loads if is_held else policy.depth
    launch = normalize_lines.options(group_size=threads).groups[ceil_div(lines, threads // team)]
    launch(rule, source, out, lines, length, inner if inner > 1 else None, team, depth, run, is_held)
