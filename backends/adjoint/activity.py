"""Activity analysis: what depends on the differentiated input, and whether all of that has a derivative."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

from shoal.backends.adjoint.partials import PIECEWISE_CONSTANT, RULES
from shoal.backends.adjoint.unpacking import SHUFFLES, packed_types
from shoal.backends.lower.queries import writes
from shoal.dsl.diagnostics import Span, UnsupportedError
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import Access, Atom, Call, For, If, Kernel, Loop, Memory, Op, Statement
from shoal.dsl.ir.walk import walk, written
from shoal.dsl.scalars import BOOL, U32

_REMEDY = "cut the gradient with stop_gradient, or supply one with custom_vjp"
_REVERSIBLE = ("load", "store", "atomic_add")


class NotDifferentiableError(UnsupportedError):
    """`is_located` says whether the message shows a line of the user's."""

    is_located = False


def refuse(reason: str, span: Span, hint: str = _REMEDY) -> NoReturn:
    blamed = span.blamed()
    error = NotDifferentiableError(
        "\n".join([f"can't differentiate {reason}", *[blamed.show()] * (not blamed.internal), f"hint: {hint}"])
    )
    error.is_located = not blamed.internal
    raise error


def first_accesses(body: Sequence[Statement], dirty: set[Memory]) -> set[Access]:
    """The loads and stores that no write to their buffer can precede. Such a load sees what the launch began with."""
    found: set[Access] = set()
    for statement in body:
        if isinstance(statement, Access):
            memory = statement.memory
            if memory.space == "buffer" and memory not in dirty and statement.kind in ("load", "store"):
                found.add(statement)
            if writes(statement):
                dirty.add(memory)
        elif isinstance(statement, If):
            other = set(dirty)
            found |= first_accesses(statement.then, dirty) | first_accesses(statement.otherwise, other)
            dirty |= other
        elif isinstance(statement, Loop | For):
            dirty |= written(statement.body)
            found |= first_accesses(statement.body, dirty)
    return found


class Activity:
    """`inputs` are the buffers that are active when the launch begins.

    An integer that holds an active float's bits is *tainted*. It may steer branches and indices, as a sort's keys do,
    but not become a float again, nor leave the kernel.
    """

    def __init__(self, kernel: Kernel, inputs: Collection[Memory]) -> None:
        self.inputs = inputs
        self.first = first_accesses(kernel.body, set())
        self.active: set[Atom | Memory] = set(inputs)
        self._tainted: dict[Atom | Memory, Span] = {}
        statements, count = list(walk(kernel.body)), -1
        while count != (count := len(self.active) + len(self._tainted)):
            for statement in statements:
                if isinstance(statement, Op):
                    self._op(statement)
                elif isinstance(statement, Access):
                    self._access(statement)
                elif isinstance(statement, Call) and not self.active.isdisjoint(statement.args):
                    refuse(f"the function {statement.function.name}", statement.span)
        accesses = [statement for statement in statements if isinstance(statement, Access)]
        self.outputs = [  # the buffers whose shadows the reverse sweep reads
            memory
            for memory in kernel.buffers
            if any(access.memory is memory and writes(access) and self.touches(access) for access in accesses)
        ]
        if self.outputs:
            self._check(statements)

    def touches(self, access: Access) -> bool:
        """Whether the access has a counterpart on its memory's shadow."""
        if access.kind == "load" and access in self.first:
            return access.element.is_float and access.memory in self.inputs
        return access.element.is_float and access.memory in self.active

    def _op(self, op: Op) -> None:
        if not op.results or (result := op.results[0]).type is BOOL:
            return
        args = op.args[1:] if op.name == "surrogate" else op.args
        if source := next((self._tainted[arg] for arg in args if arg in self._tainted), None):
            if result.type.is_float:
                refuse("a float that is made from the bits of another", source)
            self._tainted.setdefault(result, source)
        if self.active.isdisjoint(args):
            return
        if op.name == "bitcast":
            self._tainted.setdefault(result, op.span)
        elif result.type.is_float and op.name.removeprefix("native_") not in PIECEWISE_CONSTANT:
            self.active.add(result)

    def _access(self, access: Access) -> None:
        memory = access.memory
        if source := next((self._tainted[arg] for arg in access.args if arg in self._tainted), None):
            if memory.space == "buffer":
                refuse("a float whose bits are stored as an integer", source)
            self._tainted.setdefault(memory, source)
        if memory in self._tainted:
            self._tainted.update(dict.fromkeys(access.results, self._tainted[memory]))
        if not self.active.isdisjoint(access.args):
            self.active.add(memory)
        if self.touches(access):
            self.active.update(access.results)
        if access.element is U32 and memory in self.active and len(packed_types(memory)) > 1:
            refuse(f"'{memory.name}', whose buffer holds packed elements of several types", access.span, "copy it")

    def _check(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            span = statement.span
            if isinstance(statement, Op):
                name = statement.name
                if name == "fence":
                    refuse("a kernel whose groups wait for one another", span)
                if name in matrices.TILE_OPERATIONS:
                    refuse("a product on tensor cores", span)
                if not self.active.isdisjoint(statement.results) and name not in RULES and name not in SHUFFLES:
                    refuse(f"the operation '{name}'", span)
            elif isinstance(statement, Access):
                if statement.order != "relaxed":
                    refuse("a kernel whose groups wait for one another", span)
                if statement.form:
                    refuse("a product on tensor cores", span)
                if self.touches(statement) and statement.kind not in _REVERSIBLE:
                    spelling = statement.kind.replace("_", ".")
                    refuse(f"{spelling} on floats, whose effect depends on the order of the threads", span)
