"""Hopper's warpgroup products, `wgmma`, as inline PTX."""

from collections.abc import Sequence

from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, Expression
from shoal.backends.clike.ptx import Syntax
from shoal.backends.clike.tensor_cores import TensorCores
from shoal.backends.cuda.spellings import INLINE
from shoal.dsl.ir import matrices
from shoal.dsl.ir.matrices import tile_of
from shoal.dsl.ir.nodes import Access, Atom, Memory, Op

# A matrix descriptor has three fields of 14 bits, in vectors: the start, the step between panels, and that between
# groups of eight lines. Its top bits choose the swizzle.
_DESCRIPTOR = f"""{INLINE} ulonglong shoal_descriptor(const void* shared, uint pitch) {{
    uint start = ((uint)__cvta_generic_to_shared(shared) >> 4) & 0x3fffu;
    return 1ULL << 62 | {matrices.SWIZZLE_BYTES // 16}ULL << 32 | pitch << 16 | start;
}}"""
_FILL = f"""template <int count> {INLINE} void shoal_fill(float (&sums)[count], float value) {{
    #pragma unroll
    for (int k = 0; k < count; k++) sums[k] = value;
}}"""
# The compiler takes a product to be done when it has been issued. This keeps it from using the sums before here.
_HOLD = f"""template <int count> {INLINE} void shoal_hold(float (&sums)[count]) {{
    #pragma unroll
    for (int k = 0; k < count; k++) asm volatile("" : "+f"(sums[k]) : : "memory");
}}"""
_ALONG_K = {"left": matrices.SWIZZLED_ROWS, "right": matrices.SWIZZLED_COLUMNS}  # the forms that aren't transposed
_INSTRUCTIONS = {
    "async_publish": "fence.proxy.async.shared::cta;",
    "products_begin": "wgmma.fence.sync.aligned;",
    "products_wait": "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned {};",
}


def _product(name: str, columns: int, element: str, is_left_described: bool, transposes: Sequence[bool]) -> str:
    """A helper for one form of the instruction. Its left operand is a descriptor, or else four registers."""
    count = columns // 2
    registers, sums = (", ".join(map(form.format, range(count))) for form in ("%{}", '"+f"(sums[{}])'))
    if is_left_described:
        params, inputs, left = "ulonglong left", '"l"(left)', f"%{count + 1}"
    else:
        params, inputs = (", ".join(map(form.format, range(4))) for form in ("uint a{}", '"r"(a{})'))
        left = f"{{{', '.join(f'%{count + 1 + k}' for k in range(4))}}}"
    flags = ", ".join(str(int(is_transposed)) for is_transposed in transposes)
    return f"""{INLINE} void {name}(float (&sums)[{count}], ulonglong right, {params}) {{
    asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{element}.{element}"
        " {{{registers}}}, {left}, %{count}, 1, 1, 1, {flags};"
        : {sums} : "l"(right), {inputs} : "memory");
}}"""


def _is_warpgroups(total: Atom) -> bool:
    return tile_of(total).columns in matrices.WARPGROUP_COLUMNS


class WarpgroupTensorCores(TensorCores):
    """Adds the tiles of `wgmma`: a total is an array of the lane's sums, and an operand is a matrix descriptor."""

    def __init__(self, dialect: Dialect, syntax: Syntax) -> None:
        super().__init__(dialect, syntax)
        self.swizzled: set[Memory] = set()
        self._totals: dict[Atom, str] = {}
        self._changing: dict[str, None] = {}  # the totals that were written since all products were last waited for
        self._operands: dict[Atom, tuple[str, str]] = {}  # each one's name, and the form in which it is loaded

    def _total(self, tile: Atom) -> str:
        if tile not in self._totals:
            self._totals[tile] = self._dialect.namer.fresh("total")
        return self._totals[tile]

    def _changed(self, tile: Atom) -> str:
        self._changing[name := self._total(tile)] = None
        return name

    def _call(self, name: str, definition: str, *arguments: str) -> str:
        self._dialect.definitions[name] = definition
        return f"{name}({', '.join(arguments)});"

    def declarations(self) -> list[str]:
        totals = [f"{INDENT}float {name}[{tile_of(tile).columns // 2}];" for tile, name in self._totals.items()]
        operands = [f"{INDENT}ulonglong {name};" for name, _ in self._operands.values()]
        return [*super().declarations(), *totals, *operands]

    def element(self, op: Op, values: Expressions) -> Expression:
        if not _is_warpgroups(op.args[0]):
            return super().element(op, values)
        return f"{self._total(op.args[0])}[{op.args[1].low}]", PRIMARY

    def describe(self, access: Access, element: str) -> str:
        tile, pitch = access.args
        if tile not in self._operands:
            self._operands[tile] = self._dialect.namer.fresh(tile_of(tile).role), access.form
        name, form = self._operands[tile]
        if access.form != form or form not in matrices.SWIZZLED_FORMS:
            return super().describe(access, element)
        self.swizzled.add(access.memory)
        return f"{name} = {self._call('shoal_descriptor', _DESCRIPTOR, f'&{element}', str(pitch.low))}"

    def change(self, op: Op, values: Expressions) -> str:
        if op.name in _INSTRUCTIONS:
            return self._order(op)
        if op.name == "tile_multiply":
            return self._multiply(op.args[0], op.args[2], op.args[1:2], values)
        if op.name == "wgmma":
            return self._multiply(op.args[0], op.args[1], op.args[2:], values)
        if op.name == "wgmma_set":
            return f"{self._changed(op.args[0])}[{op.args[2].low}] = {values.listed(op.args[1:2])};"
        if op.name == "tile_fill" and _is_warpgroups(op.args[0]):
            return self._call("shoal_fill", _FILL, self._changed(op.args[0]), values.listed(op.args[1:]))
        return super().change(op, values)

    def _order(self, op: Op) -> str:
        instruction = _INSTRUCTIONS[op.name].format(*(arg.low for arg in op.args))
        ordering = f'asm volatile("{instruction}" : : : "memory");'
        if op.name == "async_publish":
            return ordering
        holds = [self._call("shoal_hold", _HOLD, name) for name in self._changing]
        if op.name == "products_begin":
            return " ".join([*holds, ordering])
        if op.args[0].low == 0:
            self._changing.clear()
        return " ".join([ordering, *holds])

    def _multiply(self, total: Atom, right: Atom, left: Sequence[Atom], values: Expressions) -> str:
        """`left` is a tile, or four words."""
        is_left_described = len(left) == 1
        described = (*left, right) if is_left_described else (right,)
        if not all(tile in self._operands for tile in described):
            raise self._dialect.unlowered("a product of tiles that haven't been described")
        transposes = [self._operands[tile][1] != _ALONG_K[tile_of(tile).role] for tile in described]
        columns, element = tile_of(total).columns, tile_of(right).element.name
        name = f"shoal_wgmma_{element}_{columns}_{''.join('nt'[each] for each in transposes)}"
        definition = _product(name, columns, element, is_left_described, transposes)
        operand = self._operands[left[0]][0] if is_left_described else values.listed(tuple(left))
        return self._call(name, definition, self._changed(total), self._operands[right][0], operand)
