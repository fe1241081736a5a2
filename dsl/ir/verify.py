"""Checks that IR is well formed, so that a faulty pass is caught where it runs and not in a driver."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.ir.nodes import (
    Access,
    Atom,
    Break,
    Call,
    Const,
    For,
    Function,
    If,
    Kernel,
    Loop,
    Memory,
    Op,
    Statement,
    Var,
)
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.signatures import Malformed, check_statement, require
from shoal.dsl.ir.walk import blocks, defined, operands, walk
from shoal.dsl.scalars import I32

Node: TypeAlias = Kernel | Function | Memory | Statement

MAX_CALL_DEPTH = 16


def verify(kernel: Kernel, locate: Callable[[Node], Span] | None = None) -> None:
    """Raises `CompileError` at the first fault. `locate` says where to blame a node, if not at its own span."""
    verifier = _Verifier(kernel)
    try:
        verifier.kernel()
    except Malformed as fault:
        span = locate(verifier.node) if locate else getattr(verifier.node, "span", kernel.span)
        raise CompileError(f"invalid IR: {fault}", span) from None


def _label(variable: Var) -> str:
    return f"%{variable.name}" if variable.name else f"a temporary {variable.type}"


class _Variables:
    """What one kernel or function has defined so far, in program order."""

    def __init__(self, is_function: bool) -> None:
        self.is_function = is_function
        self.known: set[Var] = set()
        self.loops: list[Loop | For] = []

    def define(self, variable: Var, by_copy: bool = False) -> None:
        if not isinstance(variable, Var):
            raise Malformed(f"{variable!r} is assigned, but isn't a variable")
        if variable.mutable and not by_copy:
            raise Malformed(f"{_label(variable)} is mutable, so only a copy may assign it")
        if variable in self.known:
            if not variable.mutable:
                raise Malformed(f"{_label(variable)} is defined twice, but isn't mutable")
            for loop in self.loops:
                if isinstance(loop, For) and variable in (loop.start, loop.stop):
                    raise Malformed(f"{_label(variable)} changes inside the loop that it bounds")
        scalar = variable.type
        if not (scalar.lowest <= variable.low <= variable.high <= scalar.highest and variable.zeros >= 0):
            known_range = f"{variable.low}..{variable.high} with {variable.zeros} zeros"
            raise Malformed(f"{_label(variable)} can't be in {known_range} as {scalar}")
        self.known.add(variable)

    def use(self, atom: Atom) -> None:
        if isinstance(atom, Const):
            return
        if not isinstance(atom, Var):
            raise Malformed(f"the operand {atom!r} is neither a variable nor a constant")
        if atom not in self.known and not self._is_carried(atom):
            raise Malformed(f"{_label(atom)} is used before any definition")

    def _is_carried(self, variable: Var) -> bool:
        """Whether an earlier iteration may have assigned it."""
        outermost = walk(self.loops[:1])
        return variable.mutable and any(variable in defined(statement) for statement in outermost)


class _Verifier:
    def __init__(self, kernel: Kernel) -> None:
        self.node: Node = kernel  # the one to blame
        self._kernel = kernel
        self._memories: set[Memory] = set()
        self._calls: list[Function] = []
        self._depths: dict[Function, int] = {}  # of the calls under each function checked

    def kernel(self) -> None:
        kernel, variables = self._kernel, _Variables(is_function=False)
        require(kernel.subgroup_size in (1, 2, 4, 8, 16, 32), "the subgroup size isn't a power of two from 1 to 32")
        require(len(kernel.axes) <= 3, "a kernel has at most three axes")
        require(len(set(kernel.buffers)) == len(kernel.buffers), "a buffer is listed twice")
        for param in kernel.params:
            variables.define(param)
        assigned = {variable for statement in walk(kernel.body) for variable in defined(statement)}
        for axis in kernel.axes:
            require(axis.group_size >= 1, "an axis's group size is below 1")
            ids, extents = (axis.thread, axis.group), (axis.size, axis.first_group)
            require(all(variable.type is I32 for variable in ids + extents), "an axis's variables must be i32")
            require(all(extent in kernel.params for extent in extents), "an axis's size and first group are parameters")
            for variable in ids:
                if variable not in assigned:
                    variables.define(variable)
        for buffer in kernel.buffers:
            self.node = buffer
            require(buffer.space == "buffer", f"'{buffer.name}' is among the buffers, but is {buffer.space}")
            require(buffer.width >= 1 and not buffer.length, "a buffer has a width of 1 or more, and no length")
        self._block(kernel.body, variables)

    def _block(self, body: Sequence[Statement], variables: _Variables) -> None:
        for statement in body:
            self.node = statement
            for atom in operands(statement):
                variables.use(atom)
            for variable in defined(statement):
                variables.define(variable, by_copy=isinstance(statement, Op) and statement.name == "copy")
            check_statement(statement)
            if variables.is_function:
                require(_is_pure(statement), "a function is pure: it can't use memory, reports or other threads")
            if isinstance(statement, Op):
                if OPERATIONS[statement.name].scope == "subgroup":
                    whole = self._kernel.group_size % self._kernel.subgroup_size == 0
                    require(whole, "the subgroup size doesn't divide the group size")
            elif isinstance(statement, Access):
                self._memory(statement.memory)
            elif isinstance(statement, Call):
                self._function(statement.function)
            elif isinstance(statement, Break):
                require(bool(variables.loops), "break is outside any loop")
            elif isinstance(statement, Loop | For):
                variables.loops.append(statement)
                self._block(statement.body, variables)
                variables.loops.pop()
            else:
                for block in blocks(statement):
                    self._block(block, variables)

    def _memory(self, memory: Memory) -> None:
        if memory in self._memories:
            return
        self._memories.add(memory)
        if memory.space == "buffer":
            require(memory in self._kernel.buffers, f"the buffer '{memory.name}' isn't among the kernel's")
        else:
            self.node = memory
            require(memory.space in ("shared", "local"), f"'{memory.space}' isn't a memory space")
            require(memory.length >= 1, f"the {memory.space} array '{memory.name}' has no elements")

    def _function(self, function: Function) -> None:
        require(function not in self._calls, f"the function '{function.name}' is recursive")
        depth = len(self._calls) + self._depths.get(function, 1)
        require(depth <= MAX_CALL_DEPTH, f"calls are nested more than {MAX_CALL_DEPTH} deep")
        if function in self._depths:
            return
        self._calls.append(function)
        variables = _Variables(is_function=True)
        self.node = function
        for param in function.params:
            variables.define(param)
        self._block(function.body, variables)
        self.node = function
        for result in function.results:
            variables.use(result)
        self._calls.pop()
        callees = (statement.function for statement in walk(function.body) if isinstance(statement, Call))
        self._depths[function] = 1 + max((self._depths[callee] for callee in callees), default=0)


def _is_pure(statement: Statement) -> bool:
    if isinstance(statement, Op):
        return OPERATIONS[statement.name].reference is not None
    return isinstance(statement, Call | If | Loop | For | Break)
