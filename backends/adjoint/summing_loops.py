"""Loops whose reverse only adds terms to sums, so that their trips can run in any order, or at once.

The reverse of `for j in range(n): f += force(x[i], x[j])` sums the adjoint of `x[i]`. Its trips run in the kernel's own
order, in which the optimiser can drop their bounds checks. And if the launch has too few threads to fill a GPU, the
loop is *split*: it moves to a kernel in which several threads each take a share of the trips.

What follows the loop is linear in the sums. So the split kernel runs it on each partial sum, with all other adjoints
zero, and the sweep runs it on those others.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shoal.backends.adjoint.affine import AffineAnalysis
from shoal.backends.adjoint.interchange import ENOUGH_THREADS
from shoal.backends.adjoint.slices import FlatSliceRewriter, Slicer
from shoal.backends.lower.ids import natural
from shoal.backends.lower.queries import accesses, writes
from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.dsl.ir.nodes import Access, Atom, For, Kernel, Loop, Op, Report, Statement, Var
from shoal.dsl.ir.walk import walk, written

MIN_TRIPS = 64  # for one thread
_MIN_SHARES = 4  # from which a second kernel pays
_ADDITIVE = ("add", "sub", "select", "copy")  # all their floats are adjoints


class SummingLoop(NamedTuple):
    """A reversed loop that carries nothing but `sums`. `restore` sets the counter of the kernel's own loop."""

    sums: tuple[Var, ...]
    restore: Statement


def commutes(body: Sequence[Statement]) -> bool:
    """Whether the body only adds to memory, and reads none that it adds to."""
    changed = written(body)
    return all(access.kind == "atomic_add" for access in accesses(body) if access.memory in changed)


def in_forward_order(kernel: Kernel, loops: Mapping[Var, SummingLoop]) -> Kernel:
    """The reverse sweep must have no stack, which could only be read backwards. `loops` are by their counters."""
    return _ForwardOrder(loops).kernel(kernel)


class _ForwardOrder(Rewriter):
    def __init__(self, loops: Mapping[Var, SummingLoop]) -> None:
        super().__init__()
        self._counters = {loop.restore: counter for counter, loop in loops.items()}

    def op(self, op: Op) -> None:
        self.builder.body.append(replace(op, args=(self._counters[op],)) if op in self._counters else op)


class Split(NamedTuple):
    """A loop, the floats that follow from its sums, and the additions in which those end."""

    loop: For
    dependents: frozenset[Atom]
    additions: tuple[Access, ...]


def plan_splits(
    slicer: Slicer,
    analysis: AffineAnalysis,
    shape: Sequence[int],
    loops: Mapping[Var, SummingLoop],
    moved: Collection[Access],
) -> dict[Split, Sequence[int]]:
    """The splits for one launch, each with its threads and then the values of `SplitKernel.params`."""
    plans: dict[Split, Sequence[int]] = {}
    for counter, (sums, _) in loops.items():
        loop = slicer.definitions.get(counter)
        if not isinstance(loop, For) or slicer.loops_around(loop):
            continue
        threads, trips = math.prod(shape), analysis.max_trips(loop)
        shares = min(trips // MIN_TRIPS, ENOUGH_THREADS // threads)
        is_fixed = analysis.of(loop.start).is_constant and analysis.of(loop.stop).is_constant
        only_sums = all(access in moved for access in accesses(loop.body) if writes(access))
        if is_fixed and only_sums and shares >= _MIN_SHARES and (split := _split(slicer, loop, sums)):
            length = -(-trips // shares)
            plans[split] = (threads * -(-trips // length), length)
    return plans


def _split(slicer: Slicer, loop: For, sums: Collection[Var]) -> Split | None:
    inside = set(walk([loop]))
    outside = [statement for statement in walk(slicer.kernel.body) if statement not in inside]
    dependents: set[Atom] = set(sums)
    additions: list[Access] = []
    for statement in outside:
        if isinstance(statement, Report):  # which would have to see the whole sum
            return None
        if not isinstance(statement, Op | Access) or dependents.isdisjoint(statement.args):
            continue
        if slicer.loops_around(statement):
            return None
        if isinstance(statement, Op):
            dependents.update(result for result in statement.results if result.type.is_float)
        elif statement in slicer.additions:
            additions.append(statement)
        else:
            return None
    for statement in slicer.needed_by(additions).difference(additions):
        if isinstance(statement, Loop | For) and statement not in inside:  # each share would repeat it
            return None
        if isinstance(statement, Access) and not (statement.memory.space == "buffer" and slicer.reads_first(statement)):
            return None
    return Split(loop, frozenset(dependents), tuple(additions)) if additions else None


class SplitKernel(FlatSliceRewriter):
    """The kernel for one split. Its parameter is the number of trips in a share."""

    def __init__(self, slicer: Slicer, split: Split) -> None:
        super().__init__(slicer)
        self._split, self._inside = split, set(walk(split.loop.body))
        self._length, axes = natural("share_length"), slicer.kernel.axes
        self.params = (self._length,)
        self._share, *position = self.position([axis.size for axis in axes])
        for axis, thread in zip(axes, position, strict=True):
            self.values[axis.thread] = self.builder.assume(thread, axis.thread.low, axis.thread.high)
        self.statements(slicer.slice_of(split.additions))
        self.result = self.finished("split", self.params)

    def counted(self, loop: For) -> None:
        if loop.counter is not self._split.loop.counter:
            super().counted(loop)
            return
        builder, scalar = self.builder, loop.counter.type
        skipped = builder.cast(builder.op("mul", self._share, self._length), scalar)
        start = builder.op("add", self.atom(loop.start), skipped)
        left = builder.op("sub", self.atom(loop.stop), start)
        stop = builder.op("add", start, builder.op("min", left, builder.cast(self._length, scalar)))
        counter = self.define(loop.counter)
        builder.body.append(For(counter, start, stop, self.block(loop.body), loop.span))

    def op(self, op: Op) -> None:
        dependents = self._split.dependents
        if op.name in _ADDITIVE and op not in self._inside and op.results[0] in dependents:
            args = [arg if arg in dependents or not arg.type.is_float else zero_of(arg.type) for arg in op.args]
            op = replace(op, args=tuple(args))
        super().op(op)
