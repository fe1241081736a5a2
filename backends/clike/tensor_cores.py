"""Tensor cores, as inline PTX for compute capability 8.0 and later."""

from functools import cache

from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, Expression
from shoal.backends.clike.ptx import Syntax
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import Access, Atom, Op

TILE_SHAPES = (("f16", 16, 8, 16), ("i8", 16, 8, 32), ("bf16", 16, 8, 16))


def _mma(syntax: Syntax, label: str, kind: str, register: str, instruction: str) -> dict[str, str]:
    sums = ", ".join(f'"+{register}"({name})' for name in "xyzw")
    operands = ", ".join(f'"r"({name})' for name in ("a0", "a1", "a2", "a3", "b0", "b1"))
    return {
        f"shoal_{label}_{kind}": f"""\
{syntax.inline} {kind}4 shoal_{label}_{kind}({kind}4 c, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {{
    {kind} x = c.x, y = c.y, z = c.z, w = c.w;
    {syntax.assembly} volatile("mma.sync.aligned.{instruction}"
        " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
        : {sums} : {operands});
    return {syntax.vector.format(f"{kind}4")}(x, y, z, w);
}}"""
    }


def _fragments(syntax: Syntax, form: str, modifier: str) -> dict[str, str]:
    return {
        f"shoal_load_{form}": f"""{syntax.inline} uint4 shoal_load_{form}({syntax.shared_space}void* shared) {{
    uint x, y, z, w;
    {syntax.assembly} volatile("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
        : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint){syntax.shared_address.format("shared")}) : "memory");
    return {syntax.vector.format("uint4")}(x, y, z, w);
}}"""
    }


def _async_copy(syntax: Syntax) -> dict[str, str]:
    """In place of its four words, the copy's load gives their address. The compiler sees through the packing."""
    wide, vector = f"u{syntax.int64}", syntax.vector.format("uint4")
    return {
        f"shoal_load_{matrices.ASYNC}": f"""\
{syntax.inline} uint4 shoal_load_{matrices.ASYNC}({syntax.global_space}const void* source) {{
    {wide} address = ({wide}){syntax.global_address.format("source")};
    return {vector}((uint)address, (uint)(address >> 32), 0u, 0u);
}}""",
        "shoal_copy_async": f"""\
{syntax.inline} void shoal_copy_async({syntax.shared_space}void* shared, uint4 source) {{
    {syntax.assembly} volatile("cp.async.cg.shared.global [%0], [%1], 16;"
        : : "r"((uint){syntax.shared_address.format("shared")}), "l"(({wide})source.y << 32 | source.x) : "memory");
}}""",
    }


@cache
def helpers(syntax: Syntax) -> dict[str, str]:
    return {
        **_mma(syntax, "mma", "float", "f", "m16n8k16.row.col.f32.f16.f16.f32"),
        **_mma(syntax, "mma_bf16", "float", "f", "m16n8k16.row.col.f32.bf16.bf16.f32"),
        **_mma(syntax, "mma", "int", "r", "m16n8k32.row.col.s32.s8.s8.s32"),
        **_fragments(syntax, matrices.FRAGMENTS, ""),
        **_fragments(syntax, matrices.TRANSPOSED_FRAGMENTS, ".trans"),
        **_async_copy(syntax),
    }


class TensorCores:
    """One kernel's tiles for `mma.sync`, each a vector of the four sums that a lane holds."""

    def __init__(self, dialect: Dialect, syntax: Syntax) -> None:
        self._dialect, self._syntax = dialect, syntax
        self._names: dict[Atom, str] = {}

    def _name(self, tile: Atom) -> str:
        if tile not in self._names:
            self._names[tile] = self._dialect.namer.fresh("total")
        return self._names[tile]

    def declarations(self) -> list[str]:
        vector = self._dialect.vector
        return [f"{INDENT}{vector(matrices.tile_of(tile).element, 4)} {name};" for tile, name in self._names.items()]

    def element(self, op: Op, values: Expressions) -> Expression:
        return f"{self._name(op.args[0])}.{'xyzw'[op.args[1].low]}", PRIMARY

    def change(self, op: Op, values: Expressions) -> str:
        if op.name in matrices.ASYNC_OPERATIONS:
            instruction = f"wait_group {op.args[0].low}" if op.args else "commit_group"
            return f'{self._syntax.assembly} volatile("cp.async.{instruction};" : : : "memory");'
        dialect, (tile, *operands) = self._dialect, op.args
        name, kind = self._name(tile), dialect.type_name(matrices.tile_of(tile).element)
        listed = values.listed(tuple(operands))
        if op.name in ("tile_fill", "mma_set"):
            sums = ", ".join([listed] * 4) if op.name == "tile_fill" else listed
            return f"{name} = {dialect.construct(f'{kind}4', sums, is_vector=True)};"
        if op.name not in ("mma", "mma_bf16"):
            raise dialect.unlowered(op.name)
        return f"{name} = {dialect.with_helpers(f'shoal_{op.name}_{kind}')}({name}, {listed});"

    def load(self, access: Access, element: str) -> Expression:
        return f"{self._dialect.with_helpers(f'shoal_load_{access.form}')}(&{element})", PRIMARY

    def describe(self, access: Access, element: str) -> str:
        """The load of a whole tile that starts at this element of shared memory."""
        raise self._dialect.unlowered(f"an access as {access.form}")

    def copy(self, element: str, source: str) -> str:
        return f"{self._dialect.with_helpers('shoal_copy_async')}(&{element}, {source})"
