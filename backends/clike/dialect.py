"""What each language tells the shared writer: its words, its declarations and its memory accesses."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np

from shoal.backends.clike.comments import comment
from shoal.backends.clike.forms import PRIMARY, SUM, UNARY, Expression, Form, Table
from shoal.backends.clike.memory_usage import MemoryUsage
from shoal.backends.clike.names import HELPER_PREFIX, Namer, Reserved, plain_identifier
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.ir.nodes import Access, Const, Function, Kernel, Memory, Op
from shoal.dsl.scalars import BOOL, F32, Scalar, unsigned
from shoal.dsl.target import Target

if TYPE_CHECKING:
    from shoal.backends.clike.expressions import Expressions

# Spells an operation where the table's form won't always do; gives None where it will.
Special: TypeAlias = Callable[[Op, "Expressions"], Expression | None]

INDENT = "    "
_HELPER = re.compile(rf"\b{HELPER_PREFIX}\w+")
_SMALLEST_NORMAL = {32: 2.0**-126, 64: 2.0**-1022}


class Dialect(ABC):
    """One kernel's emission. The defaults are C's."""

    language: ClassVar[str]
    reserved: ClassVar[Reserved]
    types: ClassVar[Mapping[Scalar, str]]
    suffixes: ClassVar[Mapping[Scalar, str]]  # of literals
    from_bits: ClassVar[Mapping[Scalar, str]]  # the function that makes each float from an unsigned integer
    condition = "({})"
    table: Table
    helpers: Mapping[str, str]  # the definitions of the functions that spellings may name

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        self.kernel = kernel
        self.target = target
        self.inline_params = inline_params
        self.memory_usage = MemoryUsage(kernel)
        self.namer = Namer(self.reserved)
        self.memory_names = {memory: self.namer.fresh(memory.name or "array") for memory in self.memory_usage.uses}
        self.param_names = {param: self.namer.fresh(param.name or "param") for param in kernel.params}
        self.specials: dict[str, Special] = {}
        self.forms: dict[tuple[str, Scalar, Scalar], Form] = {}  # those in use
        self.used_types: set[Scalar] = set()
        self.definitions: dict[str, str] = {}  # of types, helpers and functions, each before its users
        self.function_names: dict[Function, str] = {}
        self._function_namer = Namer(self.reserved)

    def type_name(self, scalar: Scalar) -> str:
        if scalar not in self.types:
            raise self.unlowered(f"the type {scalar}")
        self.used_types.add(scalar)
        return self.types[scalar]

    def unlowered(self, what: str) -> CompileError:
        return CompileError(f"internal error: {self.language} can't spell {what}, which lowering should have replaced")

    def form(self, name: str, operand: Scalar, result: Scalar) -> Form:
        table = self.table
        form = table.get(f"{name} {operand}") or table.get(f"{name} {operand.kind}") or table.get(name)
        if form is None or (name == "cast" and operand.is_float and not result.is_float):
            raise self.unlowered(f"{name} of {operand}")
        template = form.template.replace("$T", self.type_name(operand)).replace("$R", self.type_name(result))
        form = self.forms[name, operand, result] = form._replace(template=self.with_helpers(template))
        return form

    def with_helpers(self, text: str) -> str:
        """Gives `text` back, having defined the helpers that it names."""
        for name in _HELPER.findall(text):
            if name not in self.definitions:
                self.with_helpers(self.helpers[name].replace(name, ""))
                self.definitions[name] = self.helpers[name]
        return text

    def name_function(self, function: Function) -> str:
        name = f"{HELPER_PREFIX}fn_{self._function_namer.fresh(plain_identifier(function.name)).rstrip('_')}"
        while name in self.function_names.values():
            name += "x"
        self.function_names[function] = name
        return name

    def literal(self, constant: Const) -> Expression:
        scalar, value = constant.type, constant.value
        if scalar is BOOL:
            return "true" if value else "false", PRIMARY
        suffix = self.suffixes.get(scalar)
        if suffix is None:
            raise self.unlowered(f"a constant of {scalar}")
        if scalar.is_float:
            return self._float_literal(constant, suffix)
        if value < 0:
            # The lowest has no positive counterpart to negate.
            return (f"{value + 1}{suffix} - 1{suffix}", SUM) if value == scalar.lowest else (f"{value}{suffix}", UNARY)
        is_mask = value >= 0xFFFF and not scalar.is_signed and value % 10_000
        return f"{value:#x}{suffix}" if is_mask else f"{value}{suffix}", PRIMARY

    def _float_literal(self, constant: Const, suffix: str) -> Expression:
        scalar, number = constant.type, float(constant.value)
        self.used_types.add(scalar)
        is_negative = math.copysign(1, number) < 0
        if not _SMALLEST_NORMAL[scalar.bits] <= abs(number) < math.inf and (number or is_negative):
            bits = f"{int(constant.value.view(unsigned(scalar).dtype)):#x}{self.suffixes[unsigned(scalar)]}"
            return f"{self.with_helpers(self.from_bits[scalar])}({bits})", PRIMARY
        text = repr(number)
        if scalar is F32 and 1e-37 < abs(number) < 1e38:
            short = np.format_float_scientific(constant.value, unique=True)
            if np.float32(float(short)) == constant.value:  # compilers may round twice, by way of a double
                text = repr(float(short))
        return text + suffix, UNARY if is_negative else PRIMARY

    def is_plain(self, access: Access) -> bool:
        """An atomic load is one too, if nothing writes to the buffer, which is then bound read-only."""
        if access.kind == "atomic_load":
            return access.memory.space == "buffer" and not self.memory_usage.uses[access.memory].is_written
        return access.kind in ("load", "store")

    def heading(self) -> str:
        return comment(f"The kernel {self.kernel.name}, generated by Shoal.")

    def declare(self, type_name: str, name: str, value: str | None, is_mutable: bool) -> str:
        return f"{type_name} {name};" if value is None else f"{type_name} {name} = {value};"

    def array(self, memory: Memory) -> str:
        """Declares a shared or local array, short of its qualifiers."""
        element, width = memory.element or BOOL, memory.width
        type_name = self.vector(element, width) if width > 1 else self.type_name(element)
        return f"{type_name} {self.memory_names[memory]}[{memory.length // width}]"

    def counter(self, type_name: str, name: str, start: str) -> str:
        return f"{type_name} {name} = {start}"

    def struct(self, name: str, fields: Sequence[tuple[str, str]]) -> str:
        """`fields` and, below, `params` hold each one's type and name."""
        return f"struct {name} {{\n" + "".join(f"{INDENT}{kind} {field};\n" for kind, field in fields) + "};"

    def signature(self, name: str, params: Sequence[tuple[str, str]], result: str) -> str:
        return f"{result} {name}({', '.join(f'{kind} {param}' for kind, param in params)})"

    def construct(self, type_name: str, values: str, is_vector: bool) -> str:
        return f"{type_name}({values})"

    def param_fields(self) -> list[tuple[str, str]]:
        if odd := [param for param in self.kernel.params if param.type.size != 4]:
            raise self.unlowered(f"a parameter of {odd[0].type}")
        fields = [(self.type_name(param.type), name) for param, name in self.param_names.items()]
        return fields or [(self.type_name(F32), self.namer.fresh("unused"))]

    def param(self, name: str) -> str:
        return f"params.{name}"

    @abstractmethod
    def vector(self, element: Scalar, count: int) -> str:
        """The name of a vector type."""

    @abstractmethod
    def lvalue(self, access: Access, index: Expression) -> Expression:
        """What a plain access reads or assigns: a scalar, or a vector if it is wide."""

    def load(self, access: Access, index: Expression) -> Expression:
        if access.form:
            raise self.unlowered(f"a load as {access.form}")
        return self.lvalue(access, index)

    def store(self, access: Access, index: Expression, value: str) -> str:
        return f"{self.lvalue(access, index)[0]} = {value}"

    def tile_statement(self, statement: Op | Access, values: Expressions) -> str:
        """Spells a statement that changes or stores a hardware tile."""
        raise self.unlowered("a hardware tile")

    @abstractmethod
    def atomic(self, access: Access, index: Expression, values: Sequence[str]) -> str:
        """A call."""

    @abstractmethod
    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        """The lines of a barrier for the "group" or the "subgroup"."""

    @abstractmethod
    def fence(self, order: str) -> str:
        """A call, for any order but "relaxed"."""

    @abstractmethod
    def assemble(self, body: list[str]) -> str:
        """The whole shader, round the entry point's statements."""
