"""The stack on which each thread stores what its reverse sweep can't recompute.

It is a buffer of words. If `capacity` is too small, the first becomes the depth that was needed, so that the host
can try again. Then come rows with a word for each thread, which makes accesses coalesce.

A launch whose stack would be too large runs in batches along its first axis, so both kernels take an `offset` on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from shoal.backends.adjoint.scopes import Scope, Scopes
from shoal.backends.adjoint.unpacking import SHUFFLES, shuffled
from shoal.backends.lower.ids import natural, new_axes
from shoal.backends.lower.queries import breaks, operation_names
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.optimize.dead_code import Dependences
from shoal.dsl.front.memory import from_words, to_words
from shoal.dsl.ir.nodes import Access, Atom, Const, For, If, Kernel, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import I32, U32


def words_of(var: Var) -> int:
    return max(1, var.type.size // 4)


class Stack:
    """`stored` has each block's variables in the order of their pops."""

    def __init__(self, scopes: Scopes, popped: Sequence[Var]) -> None:
        self.memory = Memory("buffer", "stack")
        self.capacity, self.offset, self.batch = natural("capacity"), natural("offset"), natural("batch")
        self.scopes = scopes
        self.stored: dict[Scope, list[Var]] = defaultdict(list)
        for var in popped:
            self.stored[scopes.scope_of(var)].append(var)


class _StackUser(Rewriter):
    def __init__(self, kernel: Kernel, stack: Stack) -> None:
        super().__init__(kernel.group_size)
        builder, old = self.builder, kernel.axes[0]
        builder.span = kernel.span
        (first,) = new_axes([replace(old, size=stack.batch)], [old.group_size], [old.group_size])
        self._stack, self._axes = stack, (first, *kernel.axes[1:])
        builder.assign(old.thread, builder.op("add", first.thread, stack.offset))
        groups_before = builder.with_number("floordiv", stack.offset, old.group_size)
        builder.assign(old.group, builder.op("add", first.group, groups_before))
        self._slot: Atom = Const(I32, 0)
        self._threads: Atom = Const(I32, 1)
        for axis in self._axes:
            self._slot = builder.op("add", builder.op("mul", self._slot, axis.size), axis.thread)
            self._threads = builder.op("mul", self._threads, axis.size)
        self._depth = builder.variable(Const(I32, 0), "depth")

    def _word(self, kind: str, row: Atom, *args: Atom, **options: Atom) -> Atom:
        """Row 0 holds each thread's final depth, and the pushed words follow."""
        builder = self.builder
        index = builder.op("add", builder.op("mul", row, self._threads), self._slot)
        return builder.access(kind, self._stack.memory, U32, index, *args, stride=4, offset=4, **options)

    def _finished(self, kernel: Kernel, *buffers: Memory) -> Kernel:
        stack = self._stack
        params = (*kernel.params, stack.capacity, stack.offset, stack.batch)
        buffers = (*kernel.buffers, *buffers, stack.memory)
        return replace(kernel, params=params, buffers=buffers, axes=self._axes, body=self.builder.body)


class Pusher(_StackUser):
    """The forward sweep. It accesses the `twins` of written buffers, except in loads of what they began with."""

    def __init__(self, kernel: Kernel, stack: Stack, twins: dict[Memory, Memory], first: Collection[Access]) -> None:
        super().__init__(kernel, stack)
        self._twins, self._first = twins, first
        self._scopes = {id(scope.body): scope for scope in stack.stored}
        builder = self.builder
        self.statements(kernel.body)
        self._word("store", Const(I32, 0), builder.cast(self._depth, U32))
        overflows = builder.op("gt", self._depth, stack.capacity)
        builder.access("atomic_max", stack.memory, U32, Const(I32, 0), builder.cast(self._depth, U32), guard=overflows)
        self.result = replace(self._finished(kernel, *twins.values()), name=f"{kernel.name}_forward")

    def statements(self, body: Sequence[Statement]) -> None:
        if (scope := self._scopes.get(id(body))) is None:
            super().statements(body)
            return
        builder, end = self.builder, len(body) - (scope.is_loop and breaks(body[-1]))
        super().statements(body[:end])
        for var in reversed(self._stack.stored[scope]):
            for word in reversed(to_words(builder, self.atom(var))):
                row = builder.with_number("add", self._depth, 1)
                self._word("store", row, word, guard=builder.op("le", row, self._stack.capacity))
                builder.assign(self._depth, row)
        super().statements(body[end:])

    def op(self, op: Op) -> None:
        if op.name in SHUFFLES:
            self.bind(op.results[0], shuffled(self.builder, op.name, self.atom(op.args[0]), self.atom(op.args[1])))
        else:
            super().op(op)

    def access(self, access: Access) -> None:
        if access.memory in self._twins and not (access.kind == "load" and access in self._first):
            access = replace(access, memory=self._twins[access.memory])
        super().access(access)


class Popper(_StackUser):
    """The reverse sweep, with loads from the stack for its placeholders.

    A popped value that decides whether a barrier is reached is the same for the whole group, but WGSL can't see that.
    With `proves_uniformity`, such a value passes through shared memory.
    """

    def __init__(self, kernel: Kernel, stack: Stack, pops: Collection[Statement], proves_uniformity: bool) -> None:
        super().__init__(kernel, stack)
        self._pops = pops
        self._broadcasts = _steered_barriers(kernel, pops) if proves_uniformity else set()
        self._uniform = Memory("shared", "uniform", U32, 1)
        self.builder.assign(self._depth, self.builder.cast(self._word("load", Const(I32, 0)), I32))
        self.statements(kernel.body)
        self.result = self._finished(kernel)

    def op(self, op: Op) -> None:
        if op not in self._pops:
            super().op(op)
            return
        builder, words = self.builder, []
        for _ in range(words_of(op.results[0])):
            words.append(self._word("load", builder.snapshot(self._depth)))
            builder.assign(self._depth, builder.with_number("sub", self._depth, 1))
        self.bind(op.results[0], from_words(builder, words, op.results[0].type))

    def branch(self, branch: If) -> None:
        if branch in self._broadcasts:
            branch = replace(branch, condition=self._broadcast(branch.condition))
        super().branch(branch)

    def counted(self, loop: For) -> None:
        if loop in self._broadcasts:
            loop = replace(loop, start=self._broadcast(loop.start), stop=self._broadcast(loop.stop))
        super().counted(loop)

    def _broadcast(self, old: Atom) -> Atom:
        builder, value, zero = self.builder, self.atom(old), Const(I32, 0)
        if isinstance(value, Const):
            return value
        slot, words = self._uniform, []
        for word in to_words(builder, value):
            builder.access("store", slot, U32, zero, word, guard=builder.op("eq", builder.op("local_index"), zero))
            builder.effect("barrier")
            words.append(builder.access("load", slot, U32, zero, uniform=True))
            builder.effect("barrier")
        return from_words(builder, words, value.type)


def _steered_barriers(kernel: Kernel, pops: Collection[Statement]) -> set[Statement]:
    """The branches and loops that hold a barrier, and depend on a popped value."""
    graph = Dependences(kernel.body)
    return {
        statement
        for statement in walk(kernel.body)
        if isinstance(statement, If | For)
        and "barrier" in operation_names([statement])
        and not graph.closure([statement])[0].isdisjoint(pops)
    }
