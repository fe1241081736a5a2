"""Lowered IR to CUDA C++. It includes no header, so NVRTC and nvcc both compile it as it is."""

import re
from collections.abc import Sequence

from shoal.backends.clike.c_dialect import VECTOR_BYTES, CDialect
from shoal.backends.clike.dialect import INDENT
from shoal.backends.clike.forms import call
from shoal.backends.clike.names import kernel_symbol
from shoal.backends.clike.writer import write_kernel
from shoal.backends.cuda import spellings
from shoal.backends.cuda.warpgroups import WarpgroupTensorCores
from shoal.backends.lower.queries import SUBGROUP_OPERATIONS, operation_names
from shoal.dsl.ir.matrices import SWIZZLE_BYTES
from shoal.dsl.ir.nodes import Kernel, Memory
from shoal.dsl.scalars import I8, I64, U8, U64, Scalar
from shoal.dsl.target import Target

_MAX_STATIC_SHARED_BYTES = 48 << 10  # a kernel that needs more has to ask for it at each launch
_DYNAMIC_SHARED = re.compile(r"^// Launch with (\d+) bytes of dynamic shared memory\.$", re.MULTILINE)
# NVIDIA's assembler doesn't know that a warp agrees on `threadIdx.x >> 5`, so under a test of that it compiles every
# shuffle twice, once for a diverged warp. It does know that a warp agrees on the result of a broadcast.
_WARP_UNIFORM_INDEX = "const int local_index = __shfl_sync(0xffffffffu, threadIdx.x >> 5, 0) << 5 | (threadIdx.x & 31);"
_ATOMIC_NAMES = {"exchange": "Exch", "cas": "CAS"}


def emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    return write_kernel(_Cuda(kernel, target, inline_params))


def dynamic_shared_bytes(source: str) -> int:
    """What a launch of this source has to ask for, as its heading says."""
    found = _DYNAMIC_SHARED.search(source)
    return int(found[1]) if found else 0


def _size(array: Memory) -> int:
    return (array.element or U8).size * array.length


class _Cuda(CDialect):
    language = "CUDA C++"
    reserved = spellings.RESERVED
    types = spellings.TYPES
    suffixes = spellings.SUFFIXES
    from_bits = spellings.FROM_BITS
    syntax = spellings.SYNTAX
    tensor_cores_class = WarpgroupTensorCores
    tensor_cores: WarpgroupTensorCores

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        super().__init__(kernel, target, inline_params, has_ptx=True)
        self.table = spellings.TABLE | self.table
        self._prologue: list[str] = []
        if kernel.group_size % target.subgroup_size == 0 and operation_names(kernel.body) & SUBGROUP_OPERATIONS:
            self._prologue.append(_WARP_UNIFORM_INDEX)
            self.table["local_index"] = call("local_index")

    def signature(self, name: str, params: Sequence[tuple[str, str]], result: str) -> str:
        return f"static __device__ {super().signature(name, params, result)}"

    def vector(self, element: Scalar, count: int) -> str:
        return f"char{count}" if element is I8 else super().vector(element, count)

    def aliasing_type(self, element: Scalar, count: int = 1) -> str:
        """NVIDIA's compiler draws no conclusion from a pointer's type, and has no attribute to stop it."""
        return self.vector(element, count) if count > 1 else self.type_name(element)

    def construct(self, type_name: str, values: str, is_vector: bool) -> str:
        return f"make_{type_name}({values})" if is_vector else f"{type_name}{{{values}}}"

    def relaxed_atomic(self, kind: str, element: Scalar, space: str, pointer: str, values: Sequence[str]) -> str:
        if kind in ("load", "store"):
            return " = ".join([f"*(volatile {self.aliasing_type(element)}*){pointer}", *values])
        if element.is_float and (kind, element.bits) != ("add", 32):
            raise self.unlowered(f"atomic_{kind} of {element}")
        # Of the 64-bit atomics, only the minimum and the maximum come signed.
        operand = U64 if element is I64 and kind not in ("min", "max") else element
        if operand is not element or not pointer.startswith("&"):
            pointer = f"({self.type_name(operand)}*){pointer}"
        call = f"atomic{_ATOMIC_NAMES.get(kind, kind.title())}({', '.join([pointer, *values])})"
        return call if operand is element else f"(({self.type_name(element)}){call})"

    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        return ["__syncthreads();" if scope == "group" else self.subgroup_barrier()]

    def _alignment(self, array: Memory) -> int:
        """The largest power of two that divides the size, up to a vector's. It lets neighbouring accesses merge."""
        size = _size(array) | (SWIZZLE_BYTES if array in self.tensor_cores.swizzled else VECTOR_BYTES)
        return size & -size

    def _shared_arrays(self) -> tuple[list[str], int]:
        """Their declarations, and the dynamic shared memory that those take. The most aligned come first."""
        arrays = sorted(self.memory_usage.arrays("shared"), key=self._alignment, reverse=True)
        if sum(map(_size, arrays)) <= _MAX_STATIC_SHARED_BYTES:
            return [f"__shared__ __align__({self._alignment(array)}) {self.array(array)};" for array in arrays], 0
        alignment = max(self._alignment(arrays[0]), VECTOR_BYTES)
        lines, offset = [f"extern __shared__ __align__({alignment}) uchar shoal_shared[];"], 0
        for array in arrays:
            type_name = self.aliasing_type(array.element or U8, array.width)
            lines.append(f"{type_name}* const {self.memory_names[array]} = ({type_name}*)&shoal_shared[{offset}];")
            offset += _size(array)
        return lines, offset

    def assemble(self, body: list[str]) -> str:
        kernel = self.kernel
        arguments = ",\n".join(INDENT + text for text in (*map(self.buffer_argument, kernel.buffers), "Params params"))
        arrays, dynamic_bytes = self._shared_arrays()
        arrays += [f"{self.array(array)};" for array in self.memory_usage.arrays("local")]
        notes = [f"// Launch with {dynamic_bytes} bytes of dynamic shared memory."] if dynamic_bytes else []
        sections = [
            [self.heading(), *notes],
            [spellings.TYPEDEFS],
            [self.struct("Params", self.param_fields())],
            *([definition] for definition in self.definitions.values()),
            [
                f'extern "C" __global__ __launch_bounds__({kernel.group_size})',
                f"void {kernel_symbol(kernel.name)}(\n{arguments}\n) {{",
                *(INDENT + line for line in (*arrays, *self._prologue)),
                *self.tensor_cores.declarations(),
                *body,
                "}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections) + "\n"
