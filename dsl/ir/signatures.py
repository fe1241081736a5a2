"""Type checking of single statements, for `verify`: the counts and types of their operands and results."""

import functools
from collections.abc import Sequence
from string import Formatter

from shoal.dsl.ir import matrices
from shoal.dsl.ir.nodes import ATOMICS, ORDERS, TRUE, Access, Atom, Call, Const, For, If, Op, Report, Statement
from shoal.dsl.ir.operations import FIXED_TYPES, OPERATIONS
from shoal.dsl.scalars import BOOL, I32, Scalar

# The last operand of each of these is a constant below this.
_CONSTANT_BELOW = {"dispatch_id": 3, "fence": len(ORDERS), "async_wait": 8, "products_wait": 8}
_SITE_KINDS = ("print", "bounds", "assert", "value", "device", "unsupported")
# The numbers of results and of arguments.
_ATOMIC_SHAPES = dict.fromkeys(ATOMICS, (1, 1)) | {"atomic_load": (1, 0), "atomic_store": (0, 1), "atomic_cas": (1, 2)}


class Malformed(Exception):
    """What is wrong with a node. `verify` adds where."""


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise Malformed(fault)


def check_statement(statement: Statement) -> None:
    if isinstance(statement, Op):
        _check_op(statement)
    elif isinstance(statement, Access):
        _check_access(statement)
    elif isinstance(statement, Report):
        _check_report(statement)
    elif isinstance(statement, Call):
        function = statement.function
        wanted, given = _shape(function.params, function.results), _shape(statement.args, statement.results)
        require(wanted == given, f"the function '{function.name}' is {wanted}, not {given}")
    elif isinstance(statement, If):
        require(statement.condition.type is BOOL, "a condition must be bool_")
    elif isinstance(statement, For):
        scalar = statement.counter.type
        agree = scalar.is_int and statement.start.type is scalar and statement.stop.type is scalar
        require(agree, "a loop's counter, start and stop must have one integer type")


def _shape(args: Sequence[Atom], results: Sequence[Atom]) -> str:
    return " -> ".join(f"({', '.join(atom.type.name for atom in atoms)})" for atoms in (args, results))


@functools.cache  # a kernel has thousands of operations, but few such combinations
def _fits_signature(name: str, arg_count: int, *types: Scalar) -> bool:
    """Whether an operation can have operands and then results of these types. It raises if they are too many or few."""
    declared = OPERATIONS.get(name)
    if declared is None:
        raise Malformed(f"'{name}' isn't an operation")
    takes, gives = declared.signature.split(">")
    result_count = len(types) - arg_count
    if (arg_count, result_count) != (len(takes), len(gives)):
        counts = f"{len(takes)} operands and {len(gives)} results, not {arg_count} and {result_count}"
        raise Malformed(f"{name} has {counts}")
    generic: Scalar | None = None
    for letter, scalar in zip(takes + gives, types, strict=True):
        if letter == "T":
            generic = generic or scalar
            fits = scalar is generic and generic.kind in declared.kinds
        else:
            fits = letter == "R" or scalar is FIXED_TYPES[letter]
        if not fits:
            return False
    return True


def _check_op(op: Op) -> None:
    if not _fits_signature(op.name, len(op.args), *[atom.type for atom in op.args + op.results]):
        raise Malformed(f"{op.name} can't have the types {_shape(op.args, op.results)}")
    if op.name == "bitcast":
        result = op.results[0].type
        require(result is not BOOL and result.size == op.args[0].type.size, "bitcast needs a number of the same size")
    elif op.name == "native_to_int":
        require(op.results[0].type.is_int, "native_to_int gives an integer")
    elif limit := _CONSTANT_BELOW.get(op.name):
        _check_constant(op, limit)
    for atom, role in zip(op.args, matrices.TILE_OPERATIONS.get(op.name, ()), strict=False):
        require(matrices.is_tile(atom) and matrices.tile_of(atom).role == role, f"{op.name} needs a {role} tile")
    if op.name in ("mma_element", "wgmma_set"):
        _check_constant(op, matrices.tile_of(op.args[0]).columns // 2)


def _check_constant(op: Op, limit: int) -> None:
    choice = op.args[-1]
    require(isinstance(choice, Const) and 0 <= choice.value < limit, f"{op.name} takes a constant below {limit}")


def _check_form(access: Access) -> None:
    form, memory = access.form, access.memory
    require(access.kind in ("load", "store") and access.guard == TRUE, "only an unguarded load or store has a form")
    if form in matrices.TILE_FORMS:
        fits = not access.results and len(access.args) == 2 and all(isinstance(arg, Const) for arg in access.args)
        require(fits and matrices.is_tile(access.args[0]), f"an access as {form} takes a tile and a constant pitch")
        require(memory.space == "shared" and memory.width > 1, "a tile moves through a shared array of vectors")
        return
    if form == matrices.ASYNC:
        fits = memory.space == ("buffer" if access.results else "shared") and len(access.results or access.args) == 4
        require(
            fits and access.element.size == 4, "an asynchronous copy moves four words from a buffer to shared memory"
        )
        return
    require(form in matrices.FRAGMENT_FORMS, f"'{form}' isn't a form of access")
    require(
        (access.kind, memory.width) == ("load", 4) and memory.space == "shared",
        f"{form} are loaded from shared vectors of 4",
    )


def _check_access(access: Access) -> None:
    kind, memory, element = access.kind, access.memory, access.element
    values = (*access.results, *access.args)
    require(access.index.type is I32, "an index must be i32")
    require(access.guard.type is BOOL, "a guard must be bool_")
    require(access.order in ORDERS, f"'{access.order}' isn't a memory order")
    require(not access.uniform or (kind, memory.space) == ("load", "shared"), "only a shared load can be uniform")
    if memory.space == "buffer":
        require(0 <= access.stride < 1 << 31 and abs(access.offset) < 1 << 40, "a stride or offset is out of range")
    else:
        require(not access.stride and not access.offset, "only an access to a buffer has a stride or an offset")
        require(element is memory.element, f"'{memory.name}' holds {memory.element}, not {element}")

    if access.form:
        _check_form(access)
        if access.form in matrices.TILE_FORMS:
            return
    if memory.space != "buffer" and memory.width > 1:
        fits = memory.space == "shared" and memory.width in (2, 4) and element.size == 4
        require(fits and kind in ("load", "store"), "vectors are 2 or 4 words in shared memory, and have no atomics")

    if kind in ("load", "store"):
        moved, others = (access.results, access.args) if kind == "load" else (access.args, access.results)
        require(bool(moved) and not others, "a load has only results, and a store only arguments")
        is_whole = memory.space == "buffer" or len(moved) == memory.width
        require(is_whole, "only an access to a buffer can be wide, or one to a whole shared vector")
        require(access.order == "relaxed", "only an atomic has a memory order")
        for value in values:
            require(_holds(value.type, element), f"a {kind} of {element} can't have a value of type {value.type}")
    elif kind in ATOMICS:
        results, args = _ATOMIC_SHAPES[kind]
        fits = (len(access.results), len(access.args)) == (results, args)
        require(fits, f"{kind} has {args} arguments and {results} results")
        require(memory.space != "local", "a local array has no atomics")
        bitwise = kind in ("atomic_and", "atomic_or", "atomic_xor")
        require(element.bits >= 32 and not (element.is_float and bitwise), f"there is no {kind} of {element}")
        require(all(value.type is element for value in values), f"the values of this {kind} must be {element}")
    else:
        raise Malformed(f"'{kind}' isn't a kind of access")


def _holds(value: Scalar, element: Scalar) -> bool:
    return value is element or (value.size > element.size and value.is_float == element.is_float)


def _check_report(report: Report) -> None:
    require(report.ok.type is BOOL, "a report's condition must be bool_")
    require(report.site.kind in _SITE_KINDS, f"'{report.site.kind}' isn't a kind of report")
    try:
        fields = [(name, spec) for _, name, spec, _ in Formatter().parse(report.site.template) if name is not None]
    except ValueError as error:
        raise Malformed(f"a report's template is bad: {error}") from None
    plain = all(not name and "{" not in (spec or "") for name, spec in fields)
    require(plain and len(fields) == len(report.args), "a report's template needs one unnamed field for each value")
