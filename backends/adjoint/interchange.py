"""Loop interchange, for the adjoint of an element that a whole axis of threads reads.

In `for j in range(n): f += force(x[i], x[j])` every thread loads `x[j]`, so in reverse all would add to one address:
slowly, and rounding each term to the growing sum. Such additions move to a kernel of their own, in which the loop's
counter picks the thread, and the thread loops over a share of `i`, summing in a register. A parameter that all threads
read, or a broadcast operand, is the same case without the loop.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shoal.backends.adjoint.affine import AffineAnalysis
from shoal.backends.adjoint.slices import FlatSliceRewriter, Slicer
from shoal.backends.lower.ids import natural
from shoal.dsl.ir.nodes import Access, Atom, Const, For, Op, Var
from shoal.dsl.scalars import I32

MIN_READERS = 512  # threads along the axis, from which a second kernel pays
_SHARE = range(32, 4096)  # of the axis, for one thread
ENOUGH_THREADS = 1 << 18
_MAX_SHARES = 1 << 15  # each of which ends in an atomic addition


class Interchange(NamedTuple):
    """Additions that lie in the same `loops`, outermost first, and whose addresses are the same all along `axis`."""

    axis: int
    loops: tuple[For, ...]
    additions: tuple[Access, ...]


def plan_interchanges(
    slicer: Slicer, analysis: AffineAnalysis, shape: Sequence[int]
) -> dict[Interchange, Sequence[int]]:
    """The interchanges for one launch, each with its threads and then the values of `Transposed.params`."""
    groups: dict[tuple[int, tuple[For, ...]], list[Access]] = defaultdict(list)
    for addition in slicer.additions:
        owners = slicer.loops_around(addition)
        loops = tuple(loop for loop in owners if isinstance(loop, For))
        is_fixed = len(loops) == len(owners) and all(analysis.of(end).is_constant for end in _ends(loops))
        if not (is_fixed and slicer.is_hoistable(addition.index)):
            continue
        inputs = _inputs(addition.index, slicer, analysis)
        for axis, size in enumerate(shape):
            if size >= MIN_READERS and slicer.kernel.axes[axis].thread not in inputs:
                if slicer.is_separable(addition):
                    groups[axis, loops].append(addition)
                break
    plans: dict[Interchange, Sequence[int]] = {}
    for (axis, loops), additions in groups.items():
        starts, trips = [analysis.of(loop.start).low for loop in loops], list(map(analysis.max_trips, loops))
        size, others = shape[axis], math.prod([*shape, *trips]) // shape[axis]
        shares = min(size // _SHARE.start, ENOUGH_THREADS // max(1, others), _MAX_SHARES)
        shares = max(shares, -(-size // _SHARE.stop))
        if shares * others <= I32.highest:
            plans[Interchange(axis, loops, tuple(additions))] = (shares * others, shares, *starts, *trips)
    return plans


def _inputs(index: Atom, slicer: Slicer, analysis: AffineAnalysis) -> set[Atom]:
    """The atoms that the index depends on in this launch."""
    found, pending = {index}, [index]
    while pending:
        op = slicer.definitions.get(atom := pending.pop())
        if isinstance(op, Op) and not analysis.of(atom).is_constant:
            pending += set(op.args) - found
            found.update(op.args)
    return found


def _ends(loops: Sequence[For]) -> Iterator[Atom]:
    return (end for loop in loops for end in (loop.start, loop.stop))


class Transposed(FlatSliceRewriter):
    """The kernel for one interchange."""

    def __init__(self, slicer: Slicer, interchange: Interchange) -> None:
        super().__init__(slicer)
        kernel, builder, (along, loops, additions) = slicer.kernel, self.builder, interchange
        self._loops = loops
        shares, trips = natural("shares"), [natural("trips") for _ in loops]
        starts = [Var(I32, "start") for _ in loops]
        self.params = (shares, *starts, *trips)

        sizes = [*(shares if k == along else old.size for k, old in enumerate(kernel.axes)), *trips]
        position = self.position(sizes[1:])
        self.values.update(zip([old.thread for old in kernel.axes], position, strict=False))
        for loop, start, trip in zip(loops, starts, position[len(kernel.axes) :], strict=True):
            self.values[loop.counter] = builder.cast(builder.op("add", start, trip), loop.counter.type)
        outside = dict(self.values)
        self._sums = {addition: self.new_sum(addition) for addition in additions}

        old, first, step = kernel.axes[along], position[along], natural("step")
        count = builder.op("floordiv", builder.op("sub", builder.with_number("sub", old.size, 1), first), shares)
        with builder.block() as body:
            thread = builder.op("add", first, builder.op("mul", step, shares))
            self.values[old.thread] = builder.assume(thread, old.thread.low, old.thread.high)
            self.statements(slicer.slice_of(additions))
        builder.body.append(For(step, Const(I32, 0), builder.with_number("add", count, 1), body, kernel.span))

        for addition, total in self._sums.items():
            self.flush(total, addition, self.hoisted(addition.index, outside))
        self.result = self.finished("transposed", self.params)

    def counted(self, loop: For) -> None:
        if loop.counter in [own.counter for own in self._loops]:
            self.statements(loop.body)
        else:
            super().counted(loop)

    def access(self, access: Access) -> None:
        if total := self._sums.get(access):
            self.add_term(total, access)
        else:
            super().access(access)
