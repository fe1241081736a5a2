"""Lowered IR to OpenCL C 1.2, with inline PTX where the target has it."""

from collections.abc import Sequence

from shoal.backends.clike.c_dialect import VECTOR_BYTES, CDialect
from shoal.backends.clike.dialect import INDENT
from shoal.backends.clike.writer import write_kernel
from shoal.backends.interface import ENTRY_POINT
from shoal.backends.opencl import spellings, subgroups
from shoal.dsl.ir.nodes import Kernel, Memory
from shoal.dsl.scalars import F64, U8, Scalar
from shoal.dsl.target import Target

_ATOMIC_NAMES = {"exchange": "xchg", "cas": "cmpxchg"}
_MAX_INLINED_CALLS = 16


def emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    return write_kernel(_OpenCL(kernel, target, inline_params))


class _OpenCL(CDialect):
    language = "OpenCL C"
    reserved = spellings.RESERVED
    types = spellings.TYPES
    suffixes = spellings.SUFFIXES
    from_bits = spellings.FROM_BITS
    syntax = spellings.SYNTAX

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        super().__init__(kernel, target, inline_params, has_ptx=target.has("ptx"))
        self._has_long_atomics = False
        self.table = spellings.TABLE | self.table
        self.table |= spellings.FAST_MATH if kernel.fast_math else {}
        self.table |= {} if target.has("fused_multiply_add") or target.kind == "cpu" else spellings.UNFUSED
        self.helpers = {**spellings.HELPERS, **self.helpers}
        self._has_khr_subgroups = kernel.subgroup_size > 1 and not target.has("ptx")
        if self._has_khr_subgroups:
            self.table |= subgroups.TABLE
            self.helpers = {**self.helpers, **subgroups.HELPERS}

    def struct(self, name: str, fields: Sequence[tuple[str, str]]) -> str:
        return "typedef struct {\n" + "".join(f"{INDENT}{kind} {field};\n" for kind, field in fields) + f"}} {name};"

    def signature(self, name: str, params: Sequence[tuple[str, str]], result: str) -> str:
        # PoCL can't vectorise across a call, but takes long to compile many copies.
        inlines = self.target.kind == "cpu" and self.memory_usage.calls <= _MAX_INLINED_CALLS
        heading = super().signature(name, params, result).replace("()", "(void)")
        return f"{spellings.INLINE if inlines else 'static'} {heading}"

    def construct(self, type_name: str, values: str, is_vector: bool) -> str:
        return f"({type_name})({values})" if is_vector else f"({type_name}){{{values}}}"

    def aliasing_type(self, element: Scalar, count: int = 1) -> str:
        return self.with_helpers(f"shoal_any_{self.type_name(element)}{count if count > 1 else ''}")

    def relaxed_atomic(self, kind: str, element: Scalar, space: str, pointer: str, values: Sequence[str]) -> str:
        if kind in ("load", "store"):
            if not self.target.has("incoherent_volatile"):
                return " = ".join([f"*(volatile {space} {self.aliasing_type(element)}*){pointer}", *values])
            kind, values = ("or", ["0"]) if kind == "load" else ("exchange", values)
        if element.is_float:
            if kind != "add" or not self.has_ptx:
                raise self.unlowered(f"atomic_{kind} of {element}")
            function = self.with_helpers(f"shoal_add_{space}_float")
        else:
            self._has_long_atomics |= element.bits == 64
            function = f"{'atom' if element.bits == 64 else 'atomic'}_{_ATOMIC_NAMES.get(kind, kind)}"
        return f"{function}({', '.join([pointer, *values])})"

    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        if scope == "group":
            return [f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' if orders_buffers else ''});"]
        return [subgroups.BARRIER if self._has_khr_subgroups else self.subgroup_barrier()]

    def _array(self, memory: Memory) -> str:
        element = memory.element or U8
        text = self.array(memory)
        if memory.space == "local":
            return f"{INDENT}{text};"
        # Knowing the alignment, the compiler merges neighbouring accesses.
        is_whole = element.size * memory.length % VECTOR_BYTES == 0
        return f"{INDENT}local {text}{f' __attribute__((aligned({VECTOR_BYTES})))' if is_whole else ''};"

    def assemble(self, body: list[str]) -> str:
        arguments = ",\n".join(
            INDENT + text for text in (*map(self.buffer_argument, self.kernel.buffers), "Params params")
        )
        arrays = [self._array(memory) for space in ("shared", "local") for memory in self.memory_usage.arrays(space)]
        params = self.struct("Params", self.param_fields())
        extensions = ["fp64"] if F64 in self.used_types else []
        extensions += ["int64_base_atomics", "int64_extended_atomics"] if self._has_long_atomics else []
        attributes = [f"reqd_work_group_size({self.kernel.group_size}, 1, 1)"]
        if self._has_khr_subgroups:
            extensions.append("subgroups")
            if self.target.has("required_subgroup_size"):
                attributes.append(f"intel_reqd_sub_group_size({self.kernel.subgroup_size})")
        sections = [
            [self.heading(), *(f"#pragma OPENCL EXTENSION cl_khr_{name} : enable" for name in extensions)],
            [params],
            *([definition] for definition in self.definitions.values()),
            [
                f"kernel __attribute__(({', '.join(attributes)}))",
                f"void {ENTRY_POINT}(\n{arguments}\n) {{",
                *arrays,
                *self.tensor_cores.declarations(),
                *body,
                "}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections) + "\n"
