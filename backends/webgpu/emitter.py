"""Lowered IR to WGSL, for naga and, from a portable target, for browsers."""

from collections.abc import Sequence

from shoal.backends.clike.addresses import fixed_address, number, scaled
from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, SOFTWARE, TIGHT, Expression, within
from shoal.backends.clike.writer import write_kernel
from shoal.backends.interface import ENTRY_POINT
from shoal.backends.lower.queries import width
from shoal.backends.webgpu import spellings
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.ir.nodes import Access, Const, Kernel, Memory, Op
from shoal.dsl.scalars import I32, U32, Scalar, scalar_of
from shoal.dsl.target import Target

_SHUFFLES = ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor")
_COMPARE_AND_SWAP = """fn {function}(_index: i32, _expected: {type}, _value: {type}) -> {type} {{
    var _old = _expected;
    loop {{  // again only after a spurious failure
        let _result = atomicCompareExchangeWeak(&{array}[_index], _expected, _value);
        _old = _result.old_value;
        if _result.exchanged | (_old != _expected) {{ break; }}
    }}
    return _old;
}}"""


def emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    return write_kernel(_Wgsl(kernel, target, inline_params))


def _cast(op: Op, values: Expressions) -> Expression | None:
    """Changes an integer's width first and its sign second, which leaves no doubt about how it is extended."""
    source, to = op.args[0].type, op.results[0].type
    if source.is_int and to.is_int and source.bits != to.bits and source.kind != to.kind:
        between = scalar_of(source.kind, to.bits)
        return values.convert(values.convert(values.value(op.args[0]), source, between), between, to)
    return None


def _typed_first(op: Op, values: Expressions) -> Expression | None:
    """An `i32` constant has no suffix, so it needs a type where no other operand gives it one."""
    value, other = op.args
    if isinstance(other, Const) and op.name in _SHUFFLES and not 0 <= other.value < 128:
        return values.value(value)  # compilers refuse such a lane, whose result is arbitrary
    if isinstance(value, Const) and value.type is I32:
        return values.spell(op.name, I32, I32, (f"i32({value.value})", PRIMARY), values.value(other))
    return None


class _Wgsl(Dialect):
    language = "WGSL"
    reserved = spellings.RESERVED
    types = spellings.TYPES
    suffixes = spellings.SUFFIXES
    from_bits = spellings.FROM_BITS
    condition = "{}"
    helpers = spellings.HELPERS

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        super().__init__(kernel, target, inline_params)
        self.table = spellings.TABLE | (SOFTWARE if target.kind == "software" else {})
        self.table |= spellings.WIDER_SUBGROUPS if target.has("wider_subgroups") else {}
        self.table |= spellings.HALF_TYPE if target.is_portable and target.has("f16") else {}
        self.specials = {"cast": _cast, **dict.fromkeys(("native_shl", "native_shr", *_SHUFFLES), _typed_first)}

    def declare(self, type_name: str, name: str, value: str | None, is_mutable: bool) -> str:
        if not is_mutable:
            return f"let {name} = {value};"
        return f"var {name}: {type_name};" if value is None else f"var {name}: {type_name} = {value};"

    def counter(self, type_name: str, name: str, start: str) -> str:
        return f"var {name}: {type_name} = {start}"

    def struct(self, name: str, fields: Sequence[tuple[str, str]]) -> str:
        return f"struct {name} {{\n" + "".join(f"{INDENT}{field}: {kind},\n" for kind, field in fields) + "}"

    def signature(self, name: str, params: Sequence[tuple[str, str]], result: str) -> str:
        return f"fn {name}({', '.join(f'{param}: {kind}' for kind, param in params)}) -> {result}"

    def vector(self, element: Scalar, count: int) -> str:
        return f"vec{count}<{self.type_name(element)}>"

    def _is_atomic(self, memory: Memory) -> bool:
        use = self.memory_usage.uses[memory]
        return use.has_atomics and (use.is_written or memory.space != "buffer")

    def _subscript(self, access: Access, index: Expression, unit: int) -> Expression:
        """The number of the element, or of the vector, of `unit` bytes in which a buffer access starts."""
        if (fixed := fixed_address(access)) is not None:
            return number(min(fixed // unit, I32.highest))
        if access.stride % unit == 0:
            return scaled(index, access.stride // unit, max(I32.wrap(access.offset // unit), -I32.highest))
        size = access.element.size
        return f"({within(self._subscript(access, index, size), TIGHT)} >> {(unit // size).bit_length() - 1}u)", PRIMARY

    def lvalue(self, access: Access, index: Expression) -> Expression:
        memory, size = access.memory, access.element.size
        name = self.memory_names[memory]
        if memory.space != "buffer":
            return f"{name}[{index[0]}]", PRIMARY
        count = width(access)
        if access.element is not memory.element or count not in (1, memory.width) or None in self._elements(memory):
            raise self.unlowered(f"an access to {memory.name} that doesn't suit its binding")
        unit = size * memory.width
        vector = f"{name}[{self._subscript(access, index, unit)[0]}]"
        if count == memory.width:
            return vector, PRIMARY
        if (fixed := fixed_address(access)) is not None or access.stride % unit == 0:
            return f"{vector}.{'xyzw'[(access.offset if fixed is None else fixed) % unit // size]}", PRIMARY
        return f"{vector}[{within(self._subscript(access, index, size), TIGHT)} & {memory.width - 1}]", PRIMARY

    def _elements(self, memory: Memory) -> set[Scalar | None]:
        return self.memory_usage.uses[memory].elements

    def load(self, access: Access, index: Expression) -> Expression:
        place = self.lvalue(access, index)
        if access.uniform and not self.target.has("loose_uniformity"):
            return f"workgroupUniformLoad(&{place[0]})", PRIMARY
        return (f"atomicLoad(&{place[0]})", PRIMARY) if self._is_atomic(access.memory) else place

    def store(self, access: Access, index: Expression, value: str) -> str:
        if self._is_atomic(access.memory):
            return f"atomicStore(&{self.lvalue(access, index)[0]}, {value})"
        return super().store(access, index, value)

    def atomic(self, access: Access, index: Expression, values: Sequence[str]) -> str:
        if access.order != "relaxed" or (access.element.is_float and not self.target.has("atomic_f32_add")):
            raise self.unlowered(f"{access.kind} of {access.element} with the order {access.order}")
        place = self.lvalue(access, index)[0]
        if access.kind in ("atomic_load", "atomic_store") and self.target.has("plain_atomic_accesses"):
            return f"atomicExchange(&{place}, {values[0]})" if values else f"atomicOr(&{place}, 0)"
        if access.kind != "atomic_cas":
            return f"atomic{access.kind.removeprefix('atomic_').title()}({', '.join([f'&{place}', *values])})"
        # A function can't take a pointer into a buffer, so each array gets its own.
        array = self.memory_names[access.memory]
        function, type_name = f"shoal_cas_{array}", self.type_name(access.element)
        self.definitions[function] = _COMPARE_AND_SWAP.format(function=function, array=array, type=type_name)
        return f"{function}({place[len(array) + 1 : -1]}, {', '.join(values)})"

    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        if scope == "subgroup":
            if self.target.is_portable:
                raise UnsupportedError("browsers have no barrier for a subgroup")
            return ["subgroupBarrier();"]
        return ["storageBarrier();", "workgroupBarrier();"] if orders_buffers else ["workgroupBarrier();"]

    def fence(self, order: str) -> str:
        raise self.unlowered("a fence")

    def _array_type(self, memory: Memory) -> str:
        element = memory.element or U32
        type_name = self.vector(element, memory.width) if memory.width > 1 else self.type_name(element)
        if self._is_atomic(memory):
            type_name = f"atomic<{type_name}>"
        length = memory.length // memory.width
        return f"array<{type_name}>" if memory.space == "buffer" else f"array<{type_name}, {length}>"

    def _variable(self, memory: Memory) -> str:
        return f"{self.memory_names[memory]}: {self._array_type(memory)};"

    def _directives(self) -> list[str]:
        """Browsers want their optional features named. naga doesn't."""
        has_halves = not self.definitions.keys().isdisjoint(("shoal_widen", "shoal_narrow"))
        has_subgroups = self.target.is_portable and self.kernel.subgroup_size > 1
        return ["enable f16;"] * has_halves + spellings.ENABLE_SUBGROUPS * has_subgroups

    def assemble(self, body: list[str]) -> str:
        uses = self.memory_usage.uses
        bindings = [
            f"@group(0) @binding({k}) var<storage, {'read_write' if uses[buffer].is_written else 'read'}> "
            + self._variable(buffer)
            for k, buffer in enumerate(self.kernel.buffers)
        ]
        params = "var<immediate>" if self.inline_params else "@group(1) @binding(0) var<uniform>"
        inputs = [
            text for key, text in spellings.BUILTINS.items() if any(op.startswith(key) for op, _, _ in self.forms)
        ]
        sections = [
            [self.heading()],
            self._directives(),
            [self.struct("Params", self.param_fields())],
            [*bindings, f"{params} params: Params;"],
            [f"var<workgroup> {self._variable(memory)}" for memory in self.memory_usage.arrays("shared")],
            *([definition] for definition in self.definitions.values()),
            [
                f"@compute @workgroup_size({self.kernel.group_size})",
                f"fn {ENTRY_POINT}({', '.join(inputs)}) {{",
                *(f"{INDENT}var {self._variable(memory)}" for memory in self.memory_usage.arrays("local")),
                *body,
                "}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
