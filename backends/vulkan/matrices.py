"""Hardware tiles in GLSL, as `GL_KHR_cooperative_matrix` has them."""

from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import Access, Atom, Op
from shoal.dsl.scalars import F16, F32, I8, I32

_ELEMENTS = {F16: "float16_t", I8: "int8_t", F32: "float", I32: "int"}
_ARITHMETIC = {
    F16: "GL_EXT_shader_explicit_arithmetic_types_float16",
    I8: "GL_EXT_shader_explicit_arithmetic_types_int8",
}
_USES = {"left": "gl_MatrixUseA", "right": "gl_MatrixUseB", "total": "gl_MatrixUseAccumulator"}
_LAYOUTS = {matrices.TILE_ROWS: "RowMajor", matrices.TILE_COLUMNS: "ColumnMajor"}


def _type_name(atom: Atom) -> str:
    tile = matrices.tile_of(atom)
    return f"coopmat<{_ELEMENTS[tile.element]}, gl_ScopeSubgroup, {tile.rows}, {tile.columns}, {_USES[tile.role]}>"


class CooperativeMatrices:
    """One kernel's tiles."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._names: dict[Atom, str] = {}

    def _name(self, tile: Atom) -> str:
        if tile not in self._names:
            self._names[tile] = self._dialect.namer.fresh(matrices.tile_of(tile).role)
        return self._names[tile]

    def declarations(self) -> list[str]:
        return [f"{INDENT}{_type_name(tile)} {name};" for tile, name in self._names.items()]

    def extensions(self) -> set[str]:
        names = {_ARITHMETIC.get(matrices.tile_of(tile).element, "") for tile in self._names}
        return names and names | {"GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics"}

    def change(self, op: Op, values: Expressions) -> str:
        total = self._name(op.args[0])
        if op.name == "tile_fill":
            return f"{total} = {_type_name(op.args[0])}({values.value(op.args[1])[0]});"
        if op.name != "tile_multiply":
            raise self._dialect.unlowered(op.name)
        return f"{total} = coopMatMulAdd({self._name(op.args[1])}, {self._name(op.args[2])}, {total});"

    def move(self, access: Access, index: str) -> str:
        (tile, pitch), array = access.args, self._dialect.memory_names[access.memory]
        layout = f"gl_CooperativeMatrixLayout{_LAYOUTS[access.form]}"
        return f"coopMat{access.kind.title()}({self._name(tile)}, {array}, uint({index}), {pitch.low}u, {layout});"
