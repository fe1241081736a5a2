"""Lowered IR to GLSL for Vulkan. Buffers are 64-bit addresses, and each access makes a reference of its own type."""

from collections.abc import Sequence

from shoal.backends.clike.addresses import fixed_address, scaled
from shoal.backends.clike.dialect import INDENT, Dialect
from shoal.backends.clike.expressions import Expressions
from shoal.backends.clike.forms import PRIMARY, SOFTWARE, Expression
from shoal.backends.clike.writer import write_kernel
from shoal.backends.lower.queries import width
from shoal.backends.vulkan import spellings
from shoal.backends.vulkan.matrices import CooperativeMatrices
from shoal.dsl.ir.nodes import Access, Atom, Kernel, Op, Var
from shoal.dsl.scalars import BOOL, Scalar
from shoal.dsl.target import Target

_SCOPES = "GL_KHR_memory_scope_semantics"
_ALL_STORAGE = "gl_StorageSemanticsBuffer | gl_StorageSemanticsShared"
_SEMANTICS = {"acquire": "Acquire", "release": "Release", "acq_rel": "AcquireRelease"}
_READING_PART = {"release": "relaxed", "acq_rel": "acquire"}
_WRITING_PART = {"acquire": "relaxed", "acq_rel": "release"}
_QUALIFIERS = {"In": "restrict readonly ", "Out": "", "Coherent": "coherent "}
_MAX_QUICK_CALLS = 4000
_LINES_IN_BLOCK = 32


def emit(kernel: Kernel, target: Target, inline_params: bool) -> str:
    return write_kernel(_Glsl(kernel, target, inline_params))


def _select(op: Op, values: Expressions) -> Expression | None:
    """glslang makes a branch of `?:` unless both choices are names or constants."""
    if any(type(arg) is Var and arg in values.folded for arg in op.args[1:]):
        return values.spell("mix", BOOL, op.results[0].type, *map(values.value, op.args))
    return None


def _origin(atom: Atom, values: Expressions) -> str:
    """The operation that made a float; "add" for a variable, which may hold anything."""
    while type(atom) is Var and (source := values.definitions.get(atom)):
        if source.name not in ("copy", "native_neg"):
            return source.name
        atom = source.args[0]
    return "add" if atom.mutable else ""


def _chained(op: Op, values: Expressions) -> Expression | None:
    """Drivers reassociate sums of sums, and products of products, unless they are `precise`.

    A sum with a product is left free to fuse.
    """
    scalar, origins = op.results[0].type, {_origin(arg, values) for arg in op.args}
    is_chain = origins & {"mul", "div"} if op.name == "mul" else "mul" not in origins and origins & {"add", "sub"}
    if scalar.is_float and is_chain:
        return values.spell(f"exact_{op.name}", scalar, scalar, *map(values.value, op.args))
    return None


def _exact(op: Op, values: Expressions) -> Expression | None:
    """For a driver that also factors and distributes. `precise` keeps it from fusing too, so that is done here."""
    scalar, (left, right) = op.results[0].type, op.args
    if not scalar.is_float:
        return None
    if op.name in ("add", "sub") and values.dialect.target.has("fused_multiply_add"):
        for term, other in ((left, right), (right, left)):
            if (product := values.folded_op(term)) and product.name == "mul":
                operands = [*map(values.value, product.args), values.value(other)]
                if op.name == "sub":
                    negated = 2 if term is left else 0
                    operands[negated] = values.spell("native_neg", scalar, scalar, operands[negated])
                return values.spell("native_fma", scalar, scalar, *operands)
    return values.spell(f"exact_{op.name}", scalar, scalar, values.value(left), values.value(right))


def _split_basic_blocks(lines: list[str]) -> list[str]:
    """Mesa copies a whole basic block to inline each call in it. An empty branch ends the block, and costs nothing."""
    if sum(line.count("shoal_") for line in lines) <= _MAX_QUICK_CALLS:
        return lines
    broken = []
    for number, line in enumerate(lines, 1):
        broken.append(line)
        if number % _LINES_IN_BLOCK == 0 and line.endswith(";"):
            broken.append(f"{line[: -len(line.lstrip())]}if (false) {{}}")
    return broken


class _Glsl(Dialect):
    language = "GLSL"
    reserved = spellings.RESERVED
    types = spellings.TYPES
    suffixes = spellings.SUFFIXES
    from_bits = spellings.FROM_BITS
    helpers = spellings.HELPERS

    def __init__(self, kernel: Kernel, target: Target, inline_params: bool) -> None:
        super().__init__(kernel, target, inline_params)
        self.table = spellings.TABLE | (SOFTWARE if target.kind == "software" else {})
        self.table |= spellings.WIDER_SUBGROUPS if target.has("wider_subgroups") else {}
        self._extensions = {"GL_EXT_buffer_reference", "GL_EXT_shader_explicit_arithmetic_types_int64"}
        self._references: dict[str, str] = {}
        self._matrices = CooperativeMatrices(self)
        self.specials["select"] = _select
        if not kernel.fast_math:
            self.specials |= dict.fromkeys(("add", "sub", "mul"), _chained)
            if target.has("reassociates"):
                self.specials |= dict.fromkeys(spellings.FLOAT_OPERATORS, _exact)

    def param(self, name: str) -> str:
        return name

    def vector(self, element: Scalar, count: int) -> str:
        if element not in spellings.VECTORS:
            raise self.unlowered(f"a wide access to {element}")
        return f"{spellings.VECTORS[element]}{count}"

    def lvalue(self, access: Access, index: Expression) -> Expression:
        name = self.memory_names[access.memory]
        if access.memory.space != "buffer":
            return f"{name}[{index[0]}]", PRIMARY
        if (fixed := fixed_address(access)) is None:
            name += " + " + scaled((f"uint64_t({index[0]})", PRIMARY), access.stride, access.offset, "ul")[0]
        elif fixed:
            name += f" + {fixed}ul"
        return f"{self._reference(access)}({name}).value", PRIMARY

    def tile_statement(self, statement: Op | Access, values: Expressions) -> str:
        if isinstance(statement, Op):
            return self._matrices.change(statement, values)
        return self._matrices.move(statement, values.index(statement)[0])

    def _reference(self, access: Access) -> str:
        """References into a written buffer aren't `restrict`, since any two of them may meet."""
        use, element, is_plain = self.memory_usage.uses[access.memory], access.element, self.is_plain(access)
        role = "Coherent" if use.is_exchanged or not is_plain else "Out" if use.is_written else "In"
        count = width(access)
        type_name = self.vector(element, count) if count > 1 else self.type_name(element)
        name = f"{role}_{type_name}"
        if name not in self._references:
            layout = f"layout(buffer_reference, std430, buffer_reference_align = {element.size * count})"
            self._references[name] = f"{layout} {_QUALIFIERS[role]}buffer {name} {{ {type_name} value; }};"
            if element.size < 4:
                self._extensions.add(f"GL_EXT_shader_{element.bits}bit_storage")
                self._extensions.add(f"GL_EXT_shader_explicit_arithmetic_types_int{element.bits}")
        return name

    def _semantics(self, order: str) -> str:
        self._extensions.add(_SCOPES)
        if order == "relaxed":
            return "gl_StorageSemanticsNone, gl_SemanticsRelaxed"
        if order not in _SEMANTICS:
            raise self.unlowered(f"the order {order}")
        return f"{_ALL_STORAGE}, gl_Semantics{_SEMANTICS[order]}"

    def atomic(self, access: Access, index: Expression, values: Sequence[str]) -> str:
        kind, order = access.kind.removeprefix("atomic_"), access.order
        if access.element.is_float:
            self._extensions.add("GL_EXT_shader_atomic_float")
        elif access.element.bits == 64:
            self._extensions.add("GL_EXT_shader_atomic_int64")
        arguments = [self.lvalue(access, index)[0], *values]
        if order != "relaxed" or kind in ("load", "store"):
            reading, writing = _READING_PART.get(order, order), _WRITING_PART.get(order, order)
            orders = {"load": [reading], "store": [writing], "cas": [order, reading]}.get(kind, [order])
            arguments.append("gl_ScopeDevice" if access.memory.space == "buffer" else "gl_ScopeWorkgroup")
            arguments += map(self._semantics, orders)
        return f"atomic{'CompSwap' if kind == 'cas' else kind.title()}({', '.join(arguments)})"

    def barrier(self, scope: str, orders_buffers: bool) -> list[str]:
        if scope == "group" and not orders_buffers:
            return ["barrier();"]
        self._extensions.add(_SCOPES)
        threads = "gl_ScopeWorkgroup" if scope == "group" else "gl_ScopeSubgroup"
        storage = _ALL_STORAGE if orders_buffers else "gl_StorageSemanticsShared"
        if scope == "subgroup" and self.target.has("group_wide_barriers"):
            return [f"memoryBarrier({threads}, {storage}, gl_SemanticsAcquireRelease);"]
        return [f"controlBarrier({threads}, {threads}, {storage}, gl_SemanticsAcquireRelease);"]

    def fence(self, order: str) -> str:
        return f"memoryBarrier(gl_ScopeDevice, {self._semantics(order)})"

    def _arguments(self) -> tuple[list[str], list[str]]:
        """The declarations of the buffers' addresses and the parameters, and the statements that fetch them."""
        fields = [("uint64_t", self.memory_names[buffer]) for buffer in self.kernel.buffers] + self.param_fields()
        members = [f"{INDENT}{kind} {name};" for kind, name in fields]
        if self.inline_params:
            return ["layout(push_constant, std430) uniform Params {", *members, "};"], []
        declarations = [
            "layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Params {",
            *members,
            "};",
            "layout(push_constant, std430) uniform Launch { Params params; } launch;",
        ]
        return declarations, [f"{INDENT}{kind} {name} = launch.params.{name};" for kind, name in fields]

    def _arrays(self, space: str, before: str) -> list[str]:
        arrays = sorted(self.memory_usage.arrays(space), key=lambda array: -(array.element or BOOL).size * array.width)
        return [f"{before}{self.array(memory)};" for memory in arrays]

    def assemble(self, body: list[str]) -> str:
        if self.target.has("slow_long_shaders"):
            body = _split_basic_blocks(body)
        arguments, fetches = self._arguments()
        extensions = self._extensions | {spellings.EXTENSIONS.get(name, "") for name, _, _ in self.forms}
        extensions |= self._matrices.extensions()
        tiles = self._matrices.declarations()
        if self.memory_usage.has_orders:
            extensions.add(_SCOPES)
        sections = [
            [
                "#version 460",
                self.heading(),
                *(f"#extension {name} : require" for name in sorted(extensions) if name),
                *(["#pragma use_vulkan_memory_model"] if self.memory_usage.has_orders or tiles else []),
            ],
            [f"layout(local_size_x = {self.kernel.group_size}) in;"],
            list(self._references.values()),
            *([definition] for definition in self.definitions.values()),
            arguments,
            self._arrays("shared", "shared "),
            ["void main() {", *fetches, *self._arrays("local", INDENT), *tiles, *body, "}"],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
