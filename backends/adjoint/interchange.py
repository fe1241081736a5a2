"""Loop interchange, for the adjoint of an element that a whole axis of threads reads.

In `for j in range(n): f += force(x[i], x[j])` every thread loads `x[j]`, so in reverse all would add to one address:
slowly, and rounding each term to the growing sum. Such additions move to a kernel of their own, in which the loop's
counter picks the thread, and the thread loops over a share of `i`, summing in a register. A parameter that all threads
read, or a broadcast operand, is the same case without the loop.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shoal.backends.adjoint.affine import AffineAnalysis, definitions_in
from shoal.backends.adjoint.restoring import is_pure
from shoal.backends.adjoint.scopes import Scopes
from shoal.backends.lower.ids import natural
from shoal.backends.lower.queries import accesses, writes
from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.backends.optimize.dead_code import Dependences, sweep
from shoal.dsl.ir.nodes import Access, Atom, Axis, Const, For, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import defined, memories
from shoal.dsl.scalars import F32, HALVES, I32

MIN_READERS = 512  # threads along the axis, from which a second kernel pays
_SHARE = range(32, 4096)  # of the axis, for one thread
_ENOUGH_THREADS = 1 << 18
_MAX_SHARES = 1 << 15  # each of which ends in an atomic addition


class Interchange(NamedTuple):
    """Additions that lie in the same `loops`, outermost first, and whose addresses are the same all along `axis`."""

    axis: int
    loops: tuple[For, ...]
    additions: tuple[Access, ...]


class Interchanger:
    """For the reverse sweep of a kernel that is not cooperative and has no stack."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._scopes = kernel, Scopes(kernel.body)
        self.definitions = definitions_in(kernel)
        self._accesses = [access for access in accesses(kernel.body) if access.memory.space == "buffer"]
        self._graph = Dependences(kernel.body)
        for memory in kernel.buffers:  # `_reads_first` sees to the order of their accesses
            self._graph.producers.pop(memory, None)
        read = {access.memory for access in self._accesses if access.kind != "atomic_add"}
        self._additions = [access for access in self._accesses if access.memory not in read]
        self._is_separable: dict[Access, bool] = {}

    def plan(self, analysis: AffineAnalysis, shape: Sequence[int]) -> dict[Interchange, tuple[int, ...]]:
        """The interchanges for one launch, each with its threads and then the values of `Transposed.params`."""
        groups: dict[tuple[int, tuple[For, ...]], list[Access]] = defaultdict(list)
        for addition in self._additions:
            owners = [scope.owner for scope in self._scopes.of[addition].outward() if scope.is_loop][::-1]
            loops = tuple(loop for loop in owners if isinstance(loop, For))
            if len(loops) < len(owners) or not all(analysis.of(end).is_constant for end in _ends(loops)):
                continue
            for axis, size in enumerate(shape):
                if size >= MIN_READERS and self._is_shared(addition.index, axis, loops, analysis):
                    if addition not in self._is_separable:
                        self._is_separable[addition] = self._check_slice(addition, loops)
                    if self._is_separable[addition]:
                        groups[axis, loops].append(addition)
                    break
        plans = {}
        for (axis, loops), additions in groups.items():
            starts, trips = [analysis.of(loop.start).low for loop in loops], list(map(analysis.max_trips, loops))
            size, others = shape[axis], math.prod([*shape, *trips]) // shape[axis]
            shares = min(size // _SHARE.start, _ENOUGH_THREADS // max(1, others), _MAX_SHARES)
            shares = max(shares, -(-size // _SHARE.stop))
            if shares * others <= I32.highest:
                plans[Interchange(axis, loops, tuple(additions))] = (shares * others, shares, *starts, *trips)
        return plans

    def _is_shared(self, index: Atom, axis: int, loops: Sequence[For], analysis: AffineAnalysis) -> bool:
        """Whether the index is the same all along the axis, and follows from the thread's position and the counters."""
        known: dict[Atom, bool | None] = {}
        kernel, counters = self.kernel, [loop.counter for loop in loops]

        def varies(atom: Atom) -> bool | None:
            """None if it can't be computed outside its loops and branches."""
            if atom not in known:
                op = self.definitions.get(atom)
                if isinstance(op, Op) and is_pure(op):
                    found = list(map(varies, op.args))
                    known[atom] = None if None in found else any(found) and not analysis.of(atom).is_constant
                elif atom.mutable or (op and atom not in counters):
                    known[atom] = None
                else:
                    known[atom] = atom is kernel.axes[axis].thread
            return known[atom]

        return varies(index) is False

    def slice_of(self, additions: Collection[Access]) -> set[Statement]:
        return self._graph.closure(additions)[0]

    def _check_slice(self, addition: Access, loops: Sequence[For]) -> bool:
        """Whether one trip's term can be computed alone, at no more cost than a trip, before the rest of the sweep."""
        scopes, needed = self._scopes, self.slice_of([addition])
        bodies = [scopes.inside[loop][0] for loop in loops]
        writers: dict[Var | Memory, set[tuple[bool, ...]]] = defaultdict(set)
        for statement in needed:
            place = tuple(body.encloses(scopes.of[statement]) for body in bodies)
            if isinstance(statement, Loop | For) and statement not in loops and not any(place):
                return False
            if isinstance(statement, Access) and statement is not addition:
                if statement.memory.space == "buffer" and not self._reads_first(statement):
                    return False
                if statement.memory.space != "buffer" and writes(statement):
                    writers[statement.memory].add(place)
            for var in defined(statement):
                if var.mutable:
                    writers[var].add(place)
        # Whatever a loop carries is set both before it and in it.
        return all(len(places) == 1 for places in writers.values())

    def _reads_first(self, read: Access) -> bool:
        """Whether the access sees what its buffer held before the sweep."""
        if read.kind == "atomic_exchange" and self._scopes.of[read].is_in_loop:
            return False
        base, offset = self._address(read)
        for other in self._accesses:
            if other is read and not self._scopes.of[read].is_in_loop:
                break
            if other.memory is read.memory and writes(other):
                other_base, other_offset = self._address(other)
                if other_base != base or other_offset == offset:
                    return False
        return True

    def _address(self, access: Access) -> tuple[object, int]:
        index, op = access.index, self.definitions.get(access.index)
        if isinstance(op, Op) and op.name == "add" and isinstance(constant := op.args[1], Const):
            return (op.args[0], access.stride), access.offset + constant.value * access.stride
        return (index, access.stride), access.offset


def _ends(loops: Sequence[For]) -> Iterator[Atom]:
    return (end for loop in loops for end in (loop.start, loop.stop))


class Transposed(Rewriter):
    """The kernel for one interchange. It has one axis, and only reads the shadows that the reverse sweep will empty."""

    def __init__(self, source: Interchanger, interchange: Interchange) -> None:
        super().__init__()
        self.renames = True
        kernel, builder, (along, loops, additions) = source.kernel, self.builder, interchange
        builder.span, self._definitions, self._loops = kernel.span, source.definitions, loops
        shares, trips = natural("shares"), [natural("trips") for _ in loops]
        starts = [Var(I32, "start") for _ in loops]
        self.params = (shares, *starts, *trips)
        axis = Axis(kernel.group_size, natural("thread"), natural("group"), natural("threads"), natural("first_group"))

        sizes = [*(shares if k == along else old.size for k, old in enumerate(kernel.axes)), *trips]
        position = self._unravelled(axis.thread, sizes)
        self.values.update(zip([old.thread for old in kernel.axes], position, strict=False))
        for loop, start, trip in zip(loops, starts, position[len(kernel.axes) :], strict=True):
            self.values[loop.counter] = builder.cast(builder.op("add", start, trip), loop.counter.type)
        outside = dict(self.values)
        self._sums = {a: builder.variable(zero_of(F32 if a.element in HALVES else a.element), "sum") for a in additions}

        old, first, step = kernel.axes[along], position[along], natural("step")
        count = builder.op("floordiv", builder.op("sub", builder.with_number("sub", old.size, 1), first), shares)
        with builder.block() as body:
            thread = builder.op("add", first, builder.op("mul", step, shares))
            self.values[old.thread] = builder.assume(thread, old.thread.low, old.thread.high)
            self.statements(sweep(kernel.body, source.slice_of(additions)))
        builder.body.append(For(step, Const(I32, 0), builder.with_number("add", count, 1), body, kernel.span))

        for addition, total in self._sums.items():
            value, index = builder.cast(total, addition.element), self._recomputed(addition.index, outside)
            guard = builder.op("ne", total, zero_of(total.type))
            builder.body.append(replace(addition, results=(Var(value.type),), args=(value,), index=index, guard=guard))
        params = (*kernel.params, *self.params, axis.size, axis.first_group)
        buffers = tuple(memories(builder.body, "buffer"))
        self.result = replace(
            kernel, name=f"{kernel.name}_transposed", params=params, buffers=buffers, axes=(axis,), body=builder.body
        )

    def _unravelled(self, flat: Atom, sizes: Sequence[Var]) -> list[Atom]:
        builder, position = self.builder, list[Atom]()
        for size in reversed(sizes[1:]):
            divisor = builder.assume(size, 1, I32.highest)
            position.insert(0, builder.op("mod", flat, divisor))
            flat = builder.op("floordiv", flat, divisor)
        return [flat, *position]

    def _recomputed(self, atom: Atom, known: dict[Atom, Atom]) -> Atom:
        op = self._definitions.get(atom)
        if atom not in known and isinstance(op, Op):
            args = [self._recomputed(arg, known) for arg in op.args]
            known[atom] = args[0] if op.name == "copy" else self.builder.op(op.name, *args, to=atom.type)
        return known.get(atom, atom)

    def counted(self, loop: For) -> None:
        if loop.counter in [own.counter for own in self._loops]:
            self.statements(loop.body)
        else:
            super().counted(loop)

    def access(self, access: Access) -> None:
        builder = self.builder
        if total := self._sums.get(access):
            term = builder.cast(self.atom(access.args[0]), total.type)
            guard = self._definitions.get(access.guard)
            if not (isinstance(guard, Op) and guard.name == "ne" and guard.args[0] is access.args[0]):
                term = builder.op("select", self.atom(access.guard), term, zero_of(total.type))
            builder.assign(total, builder.op("add", total, term))
        elif access.kind == "atomic_exchange" and access.memory.space == "buffer":
            super().access(replace(access, kind="load", args=()))
        else:
            super().access(access)
