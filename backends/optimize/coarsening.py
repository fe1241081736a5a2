"""Thread coarsening: in a large non-cooperative launch, a hardware thread runs several of the launch's, its "elements".

The body is also versioned, so that nearly all threads take a path with no bounds checks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower import ids
from shoal.backends.lower.dispatch import PLANE, DispatchGrid
from shoal.backends.lower.queries import accesses, structure
from shoal.backends.optimize.if_conversion import unroll_and_if_convert, weight
from shoal.backends.optimize.index_analysis import IndexAnalysis
from shoal.backends.optimize.launch_policy import Policy
from shoal.backends.optimize.loop_versioning import hoist_checks
from shoal.backends.optimize.store_merging import WORD_BYTES, gains_by_merging
from shoal.backends.optimize.unroll_and_jam import UnrollAndJam, run_length
from shoal.backends.optimize.versioning import FastPath
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Break, Const, For, If, Kernel, Loop, Report, Statement, Var
from shoal.dsl.scalars import I32
from shoal.dsl.target import Target


class _ElementLayout:
    """A thread has `runs` runs of `run` neighbouring elements along one axis, a group's width apart."""

    def __init__(
        self, kernel: Kernel, target: Target, group: Sequence[int], position: int, run: int, runs: int
    ) -> None:
        self.kernel, self.position, self.run, self.count = kernel, position % len(group), run, run * runs
        self.target = target
        self.pitch = group[position] * run
        tile = list(group)
        tile[position] *= self.count
        self.builder = builder = Builder(math.prod(group))
        builder.span = kernel.span
        self.axes = ids.new_axes(kernel.axes, group, tile)
        self.grid = DispatchGrid(self.axes, tuple(tile), (), target.limits.max_dispatch)
        ids.define_groups(builder, self.axes, target)
        offsets = ids.local_ids(builder, group)
        offsets[position] = builder.with_number("mul", offsets[position], run)
        self.first = ids.tiled_ids(builder, self.axes, tile, offsets)
        for axis, value in zip(self.axes, self.first, strict=True):
            builder.assign(axis.thread, value)

    def element(self, number: Atom) -> dict[Atom, Atom]:
        """The launch's ids for one of the thread's elements."""
        builder, values, offset = self.builder, list(self.first), number
        if self.count > self.run:
            runs, within = (builder.with_number(name, number, self.run) for name in ("floordiv", "mod"))
            offset = builder.op("add", builder.with_number("mul", runs, self.pitch), within)
        values[self.position] = builder.op("add", values[self.position], offset)
        return {axis.thread: value for axis, value in zip(self.kernel.axes, values, strict=True)}

    def inside(self, element: dict[Atom, Atom]) -> Atom:
        return ids.inside(self.builder, self.axes, list(element.values()))

    def takes_fast_path(self, fast_path: FastPath, elements: Sequence[dict[Atom, Atom]]) -> Atom:
        self.builder.span = self.kernel.span
        return self.builder.op("and", self.inside(elements[-1]), fast_path.test(self.builder, elements))

    def one_by_one(self, body: Sequence[Statement], start: Atom, count: int, guarded: bool) -> list[Statement]:
        """A loop that runs the body for `count` elements."""
        builder, counter = self.builder, ids.natural("element", count - 1)
        builder.span = self.kernel.span
        with builder.block() as inner:
            element = self.element(builder.op("add", start, counter) if count > 1 else start)
            with builder.when(self.inside(element) if guarded else TRUE):
                rewriter = ids.ThreadRewriter(self.kernel.axes, builder.group_size)
                rewriter.builder = builder
                with rewriter.renaming({old: self._in_range(old, value) for old, value in element.items()}):
                    rewriter.statements(body)
        return [For(counter, Const(I32, 0), Const(I32, count), inner, self.kernel.span)] if count > 1 else inner

    def _in_range(self, old: Atom, value: Atom) -> Atom:
        """The id, with the range that it has once it is known to be inside the launch."""
        if value.low >= 0:
            return value
        assert isinstance(old, Var)
        self.builder.assign(known := ids.natural(old.name), value)
        return known

    def result(self) -> tuple[Kernel, DispatchGrid]:
        return replace(self.kernel, axes=self.axes, body=self.builder.body), self.grid


def coarsen(
    kernel: Kernel, target: Target, policy: Policy, grid_class: str, group_size: tuple[int, ...] | None
) -> tuple[Kernel, DispatchGrid] | None:
    """The coarsened kernel and its grid, or None if there is nothing to gain."""
    prints = any(isinstance(each, Report) and each.site.kind == "print" for each in structure(kernel.body))
    if prints or weight(kernel.body) > policy.max_statements:
        return None
    flattened = unroll_and_if_convert(kernel, policy.max_statements)
    rank = len(kernel.axes)
    is_plane = grid_class == PLANE and rank > 1
    position = -2 if is_plane else -1
    if policy.chunk and group_size is None:
        return _in_chunks(kernel, flattened, target, policy, position)

    def group(plane: tuple[int, int]) -> tuple[int, ...]:
        sides = list(plane if is_plane else (policy.group_size,))
        while math.prod(sides) > target.limits.max_group_size:
            sides[sides.index(max(sides))] //= 2
        return group_size or (*[1] * (rank - len(sides)), *sides)

    if (merging := _merging_stores(flattened, target, policy, is_plane)) is not None:
        return _jammed(_ElementLayout(kernel, target, group(policy.single_plane), -1, WORD_BYTES, 1), *merging)
    stepping = kernel.axes[position].thread
    fast_path = FastPath(flattened, IndexAnalysis(flattened, stepping), tests_each_element=True)
    indices = IndexAnalysis(fast_path.kernel, stepping)
    if is_plane:
        run, runs = policy.plane_elements, 1
    else:
        run = run_length(fast_path.kernel, indices, policy.run_bytes)
        runs = policy.elements if run == 1 else policy.runs
    while run * runs > 1 and not _can_jam(fast_path.kernel, indices, policy, run * runs):
        run, runs = (run, runs // 2) if runs > 1 else (run // 2, 1)
    if run * runs == 1:
        fast_path = FastPath(flattened, IndexAnalysis(flattened, None), tests_each_element=True)
        if not fast_path:
            return None
    sides = group(policy.plane if run > 1 else policy.single_plane)
    return _jammed(_ElementLayout(kernel, target, sides, position, run, runs), fast_path)


def _merging_stores(
    kernel: Kernel, target: Target, policy: Policy, is_plane: bool
) -> tuple[FastPath, IndexAnalysis] | None:
    """The fast path and its analysis, if narrow stores are costly here and can't be vectorised at compile time."""
    last = kernel.axes[-1].thread
    if target.has("narrow_storage") or all(access.element.size >= WORD_BYTES for access in accesses(kernel.body)):
        return None
    fast_path = FastPath(kernel, IndexAnalysis(kernel, last), tests_each_element=True)
    indices = IndexAnalysis(fast_path.kernel, last)
    is_vectorized = not is_plane and run_length(fast_path.kernel, indices, policy.run_bytes) > 1
    if is_vectorized or not gains_by_merging(fast_path.kernel.body, indices, target):
        return None
    return (fast_path, indices) if _can_jam(fast_path.kernel, indices, policy, WORD_BYTES) else None


def _can_jam(kernel: Kernel, indices: IndexAnalysis, policy: Policy, count: int) -> bool:
    """Whether `count` elements can be jammed.

    Elements whose loops differ in length would wait for one another, and local arrays would have to be copied.
    """
    for statement in structure(kernel.body):
        if isinstance(statement, Loop | Break) or (isinstance(statement, Access) and statement.memory.space == "local"):
            return False
        if isinstance(statement, For) and statement.counter not in indices.loops:
            return False
    size, access_count = weight(kernel.body), len(accesses(kernel.body))
    return size * count <= policy.max_statements and access_count * count <= policy.max_accesses


def _jammed(
    layout: _ElementLayout, fast_path: FastPath, merges_by: IndexAnalysis | None = None
) -> tuple[Kernel, DispatchGrid]:
    builder, kernel = layout.builder, layout.kernel
    elements = [layout.element(Const(I32, number)) for number in range(layout.count)]
    is_fast = layout.takes_fast_path(fast_path, elements)
    if layout.count == 1:
        hoisted = hoist_checks(fast_path.kernel, layout.target)
        fast = layout.one_by_one(hoisted.body, Const(I32, 0), 1, guarded=False)
    else:
        with builder.block() as fast:
            UnrollAndJam(fast_path.kernel, builder, elements, layout.run, merges_by).jam(fast_path.kernel.body)
    slow = layout.one_by_one(kernel.body, Const(I32, 0), layout.count, guarded=True)
    builder.body.append(If(is_fast, fast, slow, kernel.span))
    return layout.result()


def _in_chunks(
    kernel: Kernel, flattened: Kernel, target: Target, policy: Policy, position: int
) -> tuple[Kernel, DispatchGrid]:
    """Gives each thread a loop over a chunk of elements, which is what a CPU's compiler vectorises best."""
    fast_path = FastPath(flattened, IndexAnalysis(flattened, kernel.axes[position].thread), tests_each_element=False)
    layout = _ElementLayout(kernel, target, [1] * len(kernel.axes), position, policy.chunk, 1)
    builder, blocks = layout.builder, policy.chunk // policy.block
    block = ids.natural("block", blocks - 1)
    with builder.block() as body:
        start = builder.with_number("mul", block, policy.block)
        ends = [layout.element(builder.with_number("add", start, step)) for step in (0, policy.block - 1)]
        builder.break_if(builder.op("not", layout.inside(ends[0])))
        is_fast = layout.takes_fast_path(fast_path, ends)
        hoisted = hoist_checks(fast_path.kernel, layout.target)
        fast = layout.one_by_one(hoisted.body, start, policy.block, guarded=False)
        slow = layout.one_by_one(kernel.body, start, policy.block, guarded=True)
        builder.body.append(If(is_fast, fast, slow, kernel.span))
    builder.body.append(For(block, Const(I32, 0), Const(I32, blocks), body, kernel.span))
    return layout.result()
