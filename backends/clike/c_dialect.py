"""What OpenCL C and CUDA C++ share: buffers as pointers, C's undefined overflow, and NVIDIA's inline PTX."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from shoal.backends.clike import ptx, tensor_cores
from shoal.backends.clike.addresses import fixed_address, number, scaled
from shoal.backends.clike.dialect import Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, UNARY, Expression
from shoal.backends.lower.queries import width
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Memory, Op
from shoal.dsl.scalars import BOOL, I64, U8, U32, Scalar, unsigned
from shoal.dsl.target import Target

VECTOR_BYTES = 16

_WRAPPING = ("add", "sub", "mul", "neg", "native_shl")


def _may_overflow(op: Op) -> bool:
    scalar, first, second = op.results[0].type, op.args[0], op.args[-1]
    if not scalar.is_signed:
        return False
    if op.name == "add":
        ends = [first.low + second.low, first.high + second.high]
    elif op.name == "sub":
        ends = [first.low - second.high, first.high - second.low]
    elif op.name == "mul":
        ends = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
    elif op.name == "neg":
        ends = [-first.low]
    else:
        return first.low < 0 or first.high << min(second.high, scalar.bits) > scalar.highest
    return min(ends) < scalar.lowest or max(ends) > scalar.highest


def _unsigned(atom: Atom, values: Expressions) -> Expression:
    scalar = unsigned(atom.type)
    if isinstance(atom, Const):
        return values.value(Const(scalar, atom.value))
    source = values.folded_op(atom)
    if source and source.name in _WRAPPING[:-1] and _may_overflow(source):
        return _unsigned_result(source, values)
    if source and source.name in ("cast", "bitcast") and source.args[0].type is scalar:
        return values.value(source.args[0])
    return values.convert(values.value(atom), atom.type, scalar)


def _unsigned_result(op: Op, values: Expressions) -> Expression:
    scalar, name, args = unsigned(op.results[0].type), op.name, op.args
    if name == "add" and isinstance(args[1], Const) and args[1].value < 0:
        name, args = "sub", (args[0], Const(scalar, -args[1].value))
    return values.spell(name, scalar, scalar, *(_unsigned(arg, values) for arg in args))


def _wrapping(op: Op, values: Expressions) -> Expression | None:
    """Signed overflow is undefined. Where it can't happen, the signed form tells the compiler so."""
    if not _may_overflow(op):
        return None
    scalar = op.results[0].type
    return values.convert(_unsigned_result(op, values), unsigned(scalar), scalar)


def _cast(op: Op, values: Expressions) -> Expression | None:
    source = op.args[0].type
    return _unsigned(op.args[0], values) if source.is_signed and op.results[0].type is unsigned(source) else None


def _vote(op: Op, values: Expressions) -> Expression | None:
    """The helpers test a word against zero themselves, so a word that is only compared with it goes straight in."""
    test = values.folded_op(op.args[0])
    if not test or not (test.name == "ne" or (test.name, op.name) == ("eq", "ballot_equal")):
        return None
    word, other = test.args
    if word.type.is_int and word.type.bits == 32 and other == Const(word.type, 0):
        return values.spell(op.name, BOOL, U32, values.value(word))
    return None


class CDialect(Dialect):
    """A language with pointers."""

    syntax: ClassVar[ptx.Syntax]
    tensor_cores_class: ClassVar[type[tensor_cores.TensorCores]] = tensor_cores.TensorCores

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool, has_ptx: bool) -> None:
        super().__init__(kernel, target, inline_params)
        self.has_ptx = has_ptx
        self.table = dict(ptx.TABLE) if has_ptx else {}
        self.helpers = dict(ptx.helpers(self.syntax)) if has_ptx else {}
        if target.has("ptx_80"):
            self.helpers |= ptx.helpers_80(self.syntax) | tensor_cores.helpers(self.syntax)
        self.tensor_cores = self.tensor_cores_class(self, self.syntax)
        self.specials = {**dict.fromkeys(_WRAPPING, _wrapping), "ballot": _vote, "ballot_equal": _vote}
        self.specials |= {"cast": _cast, "bitcast": _cast, "mma_element": self.tensor_cores.element}
        # A buffer is an array of the one type that it is accessed as, or else of bytes.
        self._elements: dict[Memory, Scalar] = {}
        for buffer in kernel.buffers:
            elements = self.memory_usage.uses[buffer].elements
            self._elements[buffer] = (next(iter(elements)) if len(elements) == 1 else None) or U8

    def vector(self, element: Scalar, count: int) -> str:
        return f"{self.type_name(element)}{count}"

    @abstractmethod
    def aliasing_type(self, element: Scalar, count: int = 1) -> str:
        """The scalar or vector type for memory that is also accessed as another type."""

    def _element(self, access: Access, index: Expression) -> str:
        """The element of the declared array at which an access starts."""
        memory = access.memory
        if memory.space == "buffer":
            size, fixed = self._elements[memory].size, fixed_address(access)
            if fixed is not None:
                index = number(fixed // size)
            else:
                index = scaled(index, access.stride // size, access.offset // size, self.suffixes[I64])
        return f"{self.memory_names[memory]}[{index[0]}]"

    def lvalue(self, access: Access, index: Expression) -> Expression:
        element, memory, count = self._element(access, index), access.memory, width(access)
        if memory.space != "buffer" or (count == 1 and access.element is self._elements[memory]):
            return element, PRIMARY
        return f"*({self._qualifiers(memory)}{self.aliasing_type(access.element, count)}*)&{element}", UNARY

    def load(self, access: Access, index: Expression) -> Expression:
        if access.form:
            return self.tensor_cores.load(access, self._element(access, index))
        return self.lvalue(access, index)

    def store(self, access: Access, index: Expression, value: str) -> str:
        if access.form:
            return self.tensor_cores.copy(self._element(access, index), value)
        return super().store(access, index, value)

    def tile_statement(self, statement: Op | Access, values: Expressions) -> str:
        if isinstance(statement, Op):
            return self.tensor_cores.change(statement, values)
        return self.tensor_cores.describe(statement, self._element(statement, values.value(statement.index)))

    def atomic(self, access: Access, index: Expression, values: Sequence[str]) -> str:
        """A relaxed atomic, between the fences that its order asks for."""
        kind, order, type_name = access.kind.removeprefix("atomic_"), access.order, self.type_name(access.element)
        space = "global" if access.memory.space == "buffer" else "local"
        pointer = f"&{self._element(access, index)}"
        if access.element is not self._elements.get(access.memory, access.element):
            pointer = f"(volatile {self.syntax.global_space}{self.aliasing_type(access.element)}*){pointer}"
        acquires = kind != "store" and order not in ("relaxed", "release")
        releases = kind != "load" and order not in ("relaxed", "acquire")
        if self.has_ptx and space == "global" and kind in ("load", "store"):
            strength = "acquire" if acquires else "release" if releases else "relaxed"
            function, acquires, releases = self.with_helpers(f"shoal_{kind}_{strength}_{type_name}"), False, False
            call = f"{function}({', '.join([pointer, *values])})"
        else:
            call = self.relaxed_atomic(kind, access.element, space, pointer, values)
        if order == "relaxed" or not (acquires or releases or order == "seq_cst"):
            return call
        if releases or order == "seq_cst":
            call = f"({self._fence(order, space)}, {call})"
        if acquires:
            function = f"shoal_acquired_{space}_{type_name}"
            body = f"{self._fence('acquire', space)}; return old;"
            self.definitions[function] = f"{self.syntax.inline} {type_name} {function}({type_name} old) {{ {body} }}"
            call = f"{function}({call})"
        return call

    @abstractmethod
    def relaxed_atomic(self, kind: str, element: Scalar, space: str, pointer: str, values: Sequence[str]) -> str:
        """A call. `space` is "global" for a buffer, and "local" for shared memory."""

    def subgroup_barrier(self) -> str:
        if not self.has_ptx:
            raise self.unlowered("a subgroup barrier")
        return self.with_helpers("shoal_subgroup_barrier();")

    def fence(self, order: str) -> str:
        return self._fence(order, "global")

    def _fence(self, order: str, space: str) -> str:
        if not self.has_ptx:
            raise self.unlowered(f"the order {order}")
        return self.with_helpers(f"shoal_fence_{'sc' if order == 'seq_cst' else 'acq_rel'}_{space}()")

    def _qualifiers(self, buffer: Memory) -> str:
        return self.syntax.global_space + ("" if self.memory_usage.uses[buffer].is_written else "const ")

    def buffer_argument(self, buffer: Memory) -> str:
        """Compilers move accesses through a `restrict` pointer across barriers, so one that threads share isn't."""
        use = self.memory_usage.uses[buffer]
        is_shared = use.is_exchanged or (use.has_atomics and use.is_written)
        type_name = f"{self._qualifiers(buffer)}{self.type_name(self._elements[buffer])}*"
        return f"{type_name} {'' if is_shared else f'{self.syntax.restrict} '}{self.memory_names[buffer]}"
