"""The arithmetic that takes a hardware thread to its place in a launch."""

import math
from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.error_records import is_library
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import TRUE, Atom, Axis, Const, Op, Report, Site, Var
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target

LAST_ID = I32.highest - 1


def natural(name: str, high: int = LAST_ID) -> Var:
    """A new non-negative `i32` variable."""
    var = Var(I32, name)
    var.low, var.high = 0, high
    return var


def new_axes(axes: Sequence[Axis], group: Sequence[int], tile: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(
        Axis(size, natural(axis.thread.name), natural(axis.group.name, LAST_ID // step), axis.size, axis.first_group)
        for axis, size, step in zip(axes, group, tile, strict=True)
    )


def define_groups(builder: Builder, axes: Sequence[Axis], target: Target) -> None:
    for dimension, axis in enumerate(reversed(axes)):
        position = Const(I32, dimension)
        if axis.group.high < target.limits.max_dispatch[dimension]:  # one dispatch always covers it
            builder.body.append(Op("dispatch_id", (axis.group,), (position,), builder.span))
        else:
            args = builder.op("dispatch_id", position), axis.first_group
            builder.body.append(Op("add", (axis.group,), args, builder.span))


def local_ids(builder: Builder, group: Sequence[int]) -> list[Atom]:
    index, ids = builder.op("local_index"), []
    for position, size in enumerate(group):
        inner = math.prod(group[position + 1 :])
        ids.append(builder.with_number("mod", builder.with_number("floordiv", index, inner), size))
    return ids


def tiled_ids(builder: Builder, axes: Sequence[Axis], tile: Sequence[int], offsets: Sequence[Atom]) -> list[Atom]:
    return [
        builder.op("add", builder.with_number("mul", axis.group, step), offset)
        for axis, step, offset in zip(axes, tile, offsets, strict=True)
    ]


def fitted_ids(builder: Builder, axes: Sequence[Axis], tile_bits: Sequence[Var]) -> list[Atom]:
    """The ids in a tile whose sides are powers of two, chosen at launch."""
    rest, ids = builder.op("local_index"), list[Atom]()
    for axis, bits in zip(reversed(axes), reversed(tile_bits), strict=True):
        offset = rest
        if axis is not axes[0]:
            mask = builder.with_number("sub", builder.op("native_shl", Const(I32, 1), bits), 1)
            offset, rest = builder.op("and", rest, mask), builder.op("native_shr", rest, bits)
        ids.insert(0, builder.op("add", builder.op("native_shl", axis.group, bits), offset))
    return ids


def inside(builder: Builder, axes: Sequence[Axis], ids: Sequence[Atom]) -> Atom:
    """Whether the launch has this thread. The ids of the last group may have wrapped."""
    result: Atom = TRUE
    for axis, value in zip(axes, ids, strict=True):
        result = builder.op("and", result, builder.op("lt", builder.cast(value, U32), builder.cast(axis.size, U32)))
    return result


class ThreadRewriter(Rewriter):
    """Rewrites a body for given ids, and has its errors say which thread they came from."""

    def __init__(self, axes: Sequence[Axis], group_size: int) -> None:
        super().__init__(group_size)
        self._threads = tuple(axis.thread for axis in axes)

    def report(self, report: Report) -> None:
        site, threads = report.site, self._threads
        if site.kind != "print" and threads and not is_library(report.span.blamed()):
            fields = ", ".join(["{}"] * len(threads))
            template = f"{site.template}, in thread {fields if len(threads) == 1 else f'({fields})'}"
            report = replace(report, site=Site(site.kind, template), args=(*report.args, *threads))
        super().report(report)
