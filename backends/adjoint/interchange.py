"""Loop interchange, for the adjoint of an element that a whole axis of threads reads.

In `for j in range(n): f += force(x[i], x[j])` every thread loads `x[j]`, so in reverse all would add to one address:
slowly, and rounding each term to the growing sum. Such additions move to a kernel of their own, in which the loop's
counter picks the thread, and the thread loops over a share of `i`, summing in a register. A parameter that all threads
read, or a broadcast operand, is the same case without the loop. Where that takes many shares, their sums are stored,
and a second pass adds them up in the same way.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from shoal.backends.adjoint.affine import AffineAnalysis
from shoal.backends.adjoint.slices import FlatSliceRewriter, Slicer
from shoal.backends.lower.ids import natural
from shoal.dsl.ir.nodes import Access, Atom, Const, For, Memory, Op, Var
from shoal.dsl.scalars import F64, I32

MIN_READERS = 512  # threads along the axis, from which a second kernel pays
_SHARE = range(32, 4096)  # of the axis, for one thread
ENOUGH_THREADS = 1 << 18
_MAX_SHARES = 1 << 15
_MAX_ADDITIONS = 256  # to one address, each of which is rounded to the growing sum

PARTIAL_SUMS = Memory("buffer", "partial_sums")  # from the first of two passes to the second


class Interchange(NamedTuple):
    """Additions that lie in the same `loops`, outermost first, and whose addresses are the same all along `axis`."""

    axis: int
    loops: tuple[For, ...]
    additions: tuple[Access, ...]
    stage: Literal["only", "first", "second"] = "only"  # which pass this is

    @property
    def partial_bytes(self) -> int:
        """Of `PARTIAL_SUMS`, for each thread of the first pass."""
        return F64.size * len(self.additions)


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
        interchange, fewer = Interchange(axis, loops, tuple(additions)), math.isqrt(shares)
        if shares > _MAX_ADDITIONS and shares * others <= ENOUGH_THREADS:
            plans[interchange._replace(stage="first")] = (shares * others, shares, *starts, *trips)
            plans[interchange._replace(stage="second")] = (fewer * others, fewer, *starts, *trips, shares)
        elif shares * others <= I32.highest:
            plans[interchange] = (shares * others, shares, *starts, *trips)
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
        kernel, builder, (along, loops, additions, stage) = slicer.kernel, self.builder, interchange
        self._loops = loops
        shares, trips = natural("shares"), [natural("trips") for _ in loops]
        starts = [Var(I32, "start") for _ in loops]
        stored_shares = natural("stored_shares")
        self.params = (shares, *starts, *trips, *[stored_shares] * (stage == "second"))

        sizes = [*(shares if k == along else old.size for k, old in enumerate(kernel.axes)), *trips]
        position = self.position(sizes[1:])
        self.values.update(zip([old.thread for old in kernel.axes], position, strict=False))
        for loop, start, trip in zip(loops, starts, position[len(kernel.axes) :], strict=True):
            self.values[loop.counter] = builder.cast(builder.op("add", start, trip), loop.counter.type)
        outside = dict(self.values)
        self._sums = {addition: self.new_sum(addition) for addition in additions}

        old, first, step = kernel.axes[along], position[along], natural("step")
        length = stored_shares if stage == "second" else old.size
        count = builder.op("floordiv", builder.op("sub", builder.with_number("sub", length, 1), first), shares)
        with builder.block() as body:
            thread = builder.op("add", first, builder.op("mul", step, shares))
            if stage == "second":
                position[along], sizes[along] = thread, stored_shares
                self._add_partial_sums(interchange, position, sizes)
            else:
                self.values[old.thread] = builder.assume(thread, old.thread.low, old.thread.high)
                self.statements(slicer.slice_of(additions))
        builder.body.append(For(step, Const(I32, 0), builder.with_number("add", count, 1), body, kernel.span))

        for k, (addition, total) in enumerate(self._sums.items()):
            if stage == "first":
                self._partial_sum("store", interchange, k, self._axis.thread, total)
            else:
                self.flush(total, addition, self.hoisted(addition.index, outside))
        self.result = self.finished("totals" if stage == "second" else "transposed", self.params)

    def _partial_sum(self, kind: str, interchange: Interchange, k: int, thread: Atom, *args: Atom) -> Atom:
        """Loads or stores a first-pass thread's sum for one of the additions."""
        element, stride = self._sums[interchange.additions[k]].type, interchange.partial_bytes
        return self.builder.access(kind, PARTIAL_SUMS, element, thread, *args, stride=stride, offset=F64.size * k)

    def _add_partial_sums(self, interchange: Interchange, position: Sequence[Atom], sizes: Sequence[Atom]) -> None:
        """Adds those of the first pass's thread at this position in its grid."""
        builder, thread = self.builder, position[0]
        for index, size in zip(position[1:], sizes[1:], strict=True):
            thread = builder.op("add", builder.op("mul", thread, size), index)
        for k, total in enumerate(self._sums.values()):
            builder.assign(total, builder.op("add", total, self._partial_sum("load", interchange, k, thread)))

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
