"""Slices of a reverse sweep: the statements that compute one addition to a shadow, for another kernel to make."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from shoal.backends.adjoint.affine import definitions_in
from shoal.backends.adjoint.partials import adjoint_type
from shoal.backends.adjoint.restoring import is_pure
from shoal.backends.adjoint.scopes import Scopes
from shoal.backends.lower.ids import natural
from shoal.backends.lower.queries import accesses, writes
from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.backends.optimize.dead_code import Dependences, sweep
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Axis, Const, For, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import defined, memories
from shoal.dsl.scalars import I32


class Slicer:
    """For the reverse sweep of a kernel that is not cooperative and has no stack.

    `additions` are the atomic additions to shadows that it never reads.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._scopes = kernel, Scopes(kernel.body)
        self.definitions = definitions_in(kernel)
        self._accesses = [access for access in accesses(kernel.body) if access.memory.space == "buffer"]
        self._graph = Dependences(kernel.body)
        for memory in kernel.buffers:  # `reads_first` sees to the order of their accesses
            self._graph.producers.pop(memory, None)
        read = {access.memory for access in self._accesses if access.kind != "atomic_add"}
        self.additions = [access for access in self._accesses if access.memory not in read]
        self._is_separable: dict[Access, bool] = {}
        self._is_hoistable: dict[Atom, bool] = {}

    def loops_around(self, statement: Statement) -> list[Statement | None]:
        """Outermost first."""
        return [scope.owner for scope in self._scopes.of[statement].outward() if scope.is_loop][::-1]

    def is_hoistable(self, atom: Atom) -> bool:
        """Whether it follows from the thread's position, parameters and loop counters, by pure operations."""
        if atom not in self._is_hoistable:
            definition = self.definitions.get(atom)
            if isinstance(definition, Op) and is_pure(definition):
                self._is_hoistable[atom] = all(map(self.is_hoistable, definition.args))
            else:
                self._is_hoistable[atom] = not atom.mutable and (definition is None or isinstance(definition, For))
        return self._is_hoistable[atom]

    def needed_by(self, additions: Collection[Access]) -> set[Statement]:
        return self._graph.closure(additions)[0]

    def slice_of(self, additions: Collection[Access]) -> list[Statement]:
        return sweep(self.kernel.body, self.needed_by(additions))

    def is_separable(self, addition: Access) -> bool:
        """Whether one trip's term can be computed alone, at no more cost than a trip, before the rest of the sweep."""
        if addition not in self._is_separable:
            self._is_separable[addition] = self._check_slice(addition, self.loops_around(addition))
        return self._is_separable[addition]

    def _check_slice(self, addition: Access, loops: Sequence[Statement | None]) -> bool:
        scopes, needed = self._scopes, self.needed_by([addition])
        bodies = [scopes.inside[loop][0] for loop in loops if loop]
        writers: dict[Var | Memory, set[tuple[bool, ...]]] = defaultdict(set)
        for statement in needed:
            place = tuple(body.encloses(scopes.of[statement]) for body in bodies)
            if isinstance(statement, Loop | For) and statement not in loops and not any(place):
                return False
            if isinstance(statement, Access) and statement is not addition:
                if statement.memory.space == "buffer" and not self.reads_first(statement):
                    return False
                if statement.memory.space != "buffer" and writes(statement):
                    writers[statement.memory].add(place)
            for var in defined(statement):
                if var.mutable:
                    writers[var].add(place)
        # Whatever a loop carries is set both before it and in it.
        return all(len(places) == 1 for places in writers.values())

    def reads_first(self, read: Access) -> bool:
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


class SliceRewriter(Rewriter):
    """Copies slices into a kernel that runs before the sweep, and only reads the shadows that the sweep will empty."""

    def __init__(self, slicer: Slicer) -> None:
        super().__init__()
        self.renames = True
        self.builder.span, self._definitions = slicer.kernel.span, slicer.definitions

    def hoisted(self, atom: Atom, known: dict[Atom, Atom]) -> Atom:
        """Computes here an atom that `is_hoistable`, for the position and counters that are `known`."""
        op = self._definitions.get(atom)
        if atom not in known and isinstance(op, Op):
            args = [self.hoisted(arg, known) for arg in op.args]
            known[atom] = args[0] if op.name == "copy" else self.builder.op(op.name, *args, to=atom.type)
        return known.get(atom, atom)

    def new_sum(self, addition: Access) -> Var:
        return self.builder.variable(zero_of(adjoint_type(addition.element)), "sum")

    def add_term(self, total: Var, addition: Access, counts: Atom = TRUE) -> None:
        """Adds to a register what the addition would add to memory."""
        builder, guard = self.builder, self._definitions.get(addition.guard)
        if not (isinstance(guard, Op) and guard.name == "ne" and guard.args[0] is addition.args[0]):
            counts = builder.op("and", counts, self.atom(addition.guard))
        term = builder.op("select", counts, builder.cast(self.atom(addition.args[0]), total.type), zero_of(total.type))
        builder.assign(total, builder.op("add", total, term))

    def flush(self, total: Var, addition: Access, index: Atom) -> None:
        """A sum that isn't zero shows that its index is in bounds."""
        builder = self.builder
        value, guard = builder.cast(total, addition.element), builder.op("ne", total, zero_of(total.type))
        builder.body.append(replace(addition, results=(Var(value.type),), args=(value,), index=index, guard=guard))

    def access(self, access: Access) -> None:
        if access.kind == "atomic_exchange" and access.memory.space == "buffer":
            access = replace(access, kind="load", args=())
        super().access(access)


class FlatSliceRewriter(SliceRewriter):
    """For a kernel with one axis, along which its threads stand for the positions in a grid of its own."""

    def __init__(self, slicer: Slicer) -> None:
        super().__init__(slicer)
        self._kernel = slicer.kernel
        self._axis = Axis(slicer.kernel.group_size, *map(natural, ("thread", "group", "threads", "first_group")))

    def position(self, inner_sizes: Sequence[Var]) -> list[Atom]:
        """The thread's, in a grid with these sizes along all its axes but the first."""
        builder, position = self.builder, list[Atom]()
        flat: Atom = self._axis.thread
        for size in reversed(inner_sizes):
            divisor = builder.assume(size, 1, I32.highest)
            position.insert(0, builder.op("mod", flat, divisor))
            flat = builder.op("floordiv", flat, divisor)
        return [flat, *position]

    def finished(self, suffix: str, added_params: Sequence[Var]) -> Kernel:
        kernel, axis, body = self._kernel, self._axis, self.builder.body
        params, buffers = (*kernel.params, *added_params, axis.size, axis.first_group), tuple(memories(body, "buffer"))
        return replace(kernel, name=f"{kernel.name}_{suffix}", params=params, buffers=buffers, axes=(axis,), body=body)
