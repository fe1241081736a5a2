"""Lowered IR to OpenCL C 1.2, with inline PTX where the target has it."""

from collections.abc import Sequence

from shoal.backends.clike.addresses import fixed_address, number, scaled
from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, UNARY, Expression
from shoal.backends.clike.writer import write_kernel
from shoal.backends.interface import ENTRY_POINT
from shoal.backends.lower.queries import width
from shoal.backends.opencl import matrices, ptx, spellings
from shoal.dsl.ir.nodes import Access, Atom, Const, Kernel, Memory, Op
from shoal.dsl.scalars import BOOL, F64, U8, U32, Scalar, unsigned
from shoal.dsl.target import Target

_WRAPPING = ("add", "sub", "mul", "neg", "native_shl")
_ATOMIC_NAMES = {"exchange": "xchg", "cas": "cmpxchg"}
_VECTOR_BYTES = 16
_MAX_INLINED_CALLS = 16


def emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    return write_kernel(_OpenCL(kernel, target, inline_params))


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


class _OpenCL(Dialect):
    language = "OpenCL C"
    reserved = spellings.RESERVED
    types = spellings.TYPES
    suffixes = spellings.SUFFIXES
    from_bits = spellings.FROM_BITS

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        super().__init__(kernel, target, inline_params)
        self._has_ptx = target.has("ptx")
        self._has_long_atomics = False
        self.table = spellings.TABLE | (ptx.TABLE if self._has_ptx else {})
        self.table |= spellings.FAST_MATH if kernel.fast_math else {}
        self.table |= {} if target.has("fused_multiply_add") or target.kind == "cpu" else spellings.UNFUSED
        self.helpers = spellings.HELPERS | (ptx.HELPERS if self._has_ptx else {})
        self.helpers |= ptx.HELPERS_80 | matrices.HELPERS if target.has("ptx_80") else {}
        self.specials = {**dict.fromkeys(_WRAPPING, _wrapping), "ballot": _vote, "ballot_equal": _vote}
        self.specials["cast"] = self.specials["bitcast"] = _cast
        self._tensor_cores = matrices.TensorCores(self)
        self.specials["mma_element"] = self._tensor_cores.element
        # A buffer is an array of the one type that it is accessed as, or else of bytes.
        self._elements: dict[Memory, Scalar] = {}
        for buffer in kernel.buffers:
            elements = self.memory_usage.uses[buffer].elements
            self._elements[buffer] = (next(iter(elements)) if len(elements) == 1 else None) or U8

    def struct(self, name: str, fields: Sequence[tuple[str, str]]) -> str:
        return "typedef struct {\n" + "".join(f"{INDENT}{kind} {field};\n" for kind, field in fields) + f"}} {name};"

    def signature(self, name: str, params: Sequence[tuple[str, str]], result: str) -> str:
        # PoCL can't vectorise across a call, but takes long to compile many copies.
        inlines = self.target.kind == "cpu" and self.memory_usage.calls <= _MAX_INLINED_CALLS
        heading = super().signature(name, params, result).replace("()", "(void)")
        return f"{spellings.INLINE if inlines else 'static'} {heading}"

    def construct(self, type_name: str, values: str, is_vector: bool) -> str:
        return f"({type_name})({values})" if is_vector else f"({type_name}){{{values}}}"

    def vector(self, element: Scalar, count: int) -> str:
        return f"{self.type_name(element)}{count}"

    def _element(self, access: Access, index: Expression) -> str:
        """The element of the declared array at which an access starts."""
        memory = access.memory
        if memory.space == "buffer":
            size, fixed = self._elements[memory].size, fixed_address(access)
            if fixed is not None:
                index = number(fixed // size)
            else:
                index = scaled(index, access.stride // size, access.offset // size, "L")
        return f"{self.memory_names[memory]}[{index[0]}]"

    def lvalue(self, access: Access, index: Expression) -> Expression:
        element, memory, count = self._element(access, index), access.memory, width(access)
        if memory.space != "buffer" or (count == 1 and access.element is self._elements[memory]):
            return element, PRIMARY
        type_name = self.with_helpers(f"shoal_any_{self.type_name(access.element)}{count if count > 1 else ''}")
        return f"*(global {'' if self.memory_usage.uses[memory].is_written else 'const '}{type_name}*)&{element}", UNARY

    def load(self, access: Access, index: Expression) -> Expression:
        if access.form:
            return self._tensor_cores.load(access, self._element(access, index))
        return self.lvalue(access, index)

    def tile_statement(self, statement: Op | Access, values: Expressions) -> str:
        if isinstance(statement, Op):
            return self._tensor_cores.change(statement, values)
        return super().tile_statement(statement, values)

    def atomic(self, access: Access, index: Expression, values: Sequence[str]) -> str:
        kind, order, type_name = access.kind.removeprefix("atomic_"), access.order, self.type_name(access.element)
        space = "global" if access.memory.space == "buffer" else "local"
        pointer = f"&{self._element(access, index)}"
        if access.element is not self._elements.get(access.memory, access.element):
            pointer = f"(volatile global {self.with_helpers(f'shoal_any_{type_name}')}*){pointer}"
        acquires = kind != "store" and order not in ("relaxed", "release")
        releases = kind != "load" and order not in ("relaxed", "acquire")
        if self._has_ptx and space == "global" and kind in ("load", "store"):
            strength = "acquire" if acquires else "release" if releases else "relaxed"
            function, acquires, releases = self.with_helpers(f"shoal_{kind}_{strength}_{type_name}"), False, False
            call = f"{function}({', '.join([pointer, *values])})"
        else:
            call = self._relaxed(kind, access.element, space, pointer, values)
        if order == "relaxed" or not (acquires or releases or order == "seq_cst"):
            return call
        if releases or order == "seq_cst":
            call = f"({self._fence(order, space)}, {call})"
        if acquires:
            function = f"shoal_acquired_{space}_{type_name}"
            body = f"{self._fence('acquire', space)}; return old;"
            self.definitions[function] = f"{spellings.INLINE} {type_name} {function}({type_name} old) {{ {body} }}"
            call = f"{function}({call})"
        return call

    def _relaxed(self, kind: str, element: Scalar, space: str, pointer: str, values: Sequence[str]) -> str:
        type_name = self.type_name(element)
        if kind in ("load", "store"):
            if not self.target.has("incoherent_volatile"):
                alias = self.with_helpers(f"shoal_any_{type_name}")
                return " = ".join([f"*(volatile {space} {alias}*){pointer}", *values])
            kind, values = ("or", ["0"]) if kind == "load" else ("exchange", values)
        if element.is_float:
            if kind != "add" or not self._has_ptx:
                raise self.unlowered(f"atomic_{kind} of {element}")
            function = self.with_helpers(f"shoal_add_{space}_float")
        else:
            self._has_long_atomics |= element.bits == 64
            function = f"{'atom' if element.bits == 64 else 'atomic'}_{_ATOMIC_NAMES.get(kind, kind)}"
        return f"{function}({', '.join([pointer, *values])})"

    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        if scope == "group":
            return [f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' if orders_buffers else ''});"]
        if not self._has_ptx:
            raise self.unlowered("a subgroup barrier")
        return [self.with_helpers("shoal_subgroup_barrier();")]

    def fence(self, order: str) -> str:
        return self._fence(order, "global")

    def _fence(self, order: str, space: str) -> str:
        if not self._has_ptx:
            raise self.unlowered(f"the order {order}")
        return self.with_helpers(f"shoal_fence_{'sc' if order == 'seq_cst' else 'acq_rel'}_{space}()")

    def _pointer(self, buffer: Memory) -> str:
        """Compilers move accesses through a `restrict` pointer across barriers, so one that threads share isn't."""
        use = self.memory_usage.uses[buffer]
        is_shared = use.is_exchanged or (use.has_atomics and use.is_written)
        type_name = f"global {'' if use.is_written else 'const '}{self.type_name(self._elements[buffer])}*"
        return f"{type_name} {'' if is_shared else 'restrict '}{self.memory_names[buffer]}"

    def _array(self, memory: Memory) -> str:
        element = memory.element or U8
        text = self.array(memory)
        if memory.space == "local":
            return f"{INDENT}{text};"
        # Knowing the alignment, the compiler merges neighbouring accesses.
        is_whole = element.size * memory.length % _VECTOR_BYTES == 0
        return f"{INDENT}local {text}{f' __attribute__((aligned({_VECTOR_BYTES})))' if is_whole else ''};"

    def assemble(self, body: list[str]) -> str:
        arguments = ",\n".join(INDENT + text for text in (*map(self._pointer, self.kernel.buffers), "Params params"))
        arrays = [self._array(memory) for space in ("shared", "local") for memory in self.memory_usage.arrays(space)]
        params = self.struct("Params", self.param_fields())
        extensions = ["fp64"] if F64 in self.used_types else []
        extensions += ["int64_base_atomics", "int64_extended_atomics"] if self._has_long_atomics else []
        sections = [
            [self.heading(), *(f"#pragma OPENCL EXTENSION cl_khr_{name} : enable" for name in extensions)],
            [params],
            *([definition] for definition in self.definitions.values()),
            [
                f"kernel __attribute__((reqd_work_group_size({self.kernel.group_size}, 1, 1)))",
                f"void {ENTRY_POINT}(\n{arguments}\n) {{",
                *arrays,
                *self._tensor_cores.declarations(),
                *body,
                "}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections) + "\n"
