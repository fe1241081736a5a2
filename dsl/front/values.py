"""What an expression evaluates to: a `Value`.

- A Python object known at compile time is a `Static`. One that holds a number is *weak*: it has no type of its own,
  and takes that of the value it meets, as Python scalars do in NumPy 2 (NEP 50).
- A typed scalar is an `Atom` of the IR: a run-time `Var` or a `Const`.
- Aggregates are split into scalars: a Python tuple of values, or a `Composite`.
- Arrays are references (`Indexable`), and the `Opaque` classes exist only while compiling.

Values are immutable: assigning to a field makes a new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard, overload

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.defaults import default_types
from shoal.dsl.front.guards import ArrayUse, Static
from shoal.dsl.front.source import FunctionNode
from shoal.dsl.ir.nodes import TRUE, Atom, Const, Memory, Var
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import Aggregate, ValueType, complex_type, public_type, shaped_type, tuple_type

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from shoal.dsl.front.context import Frame

Number: TypeAlias = "Atom | Static"  # a typed scalar, or a weak Python number
Typed: TypeAlias = "Atom | Composite | tuple[Typed, ...]"  # data in which every scalar has a type
Indexable: TypeAlias = "ArrayRef | LazyRef | FlatRef"
Opaque: TypeAlias = "Range | Slice | DynamicSequence | Cursor | Closure | Method | FormatString | Keywords | TileValue"
Value: TypeAlias = "Atom | Static | Composite | tuple[Value, ...] | EnumMember | Indexable | Opaque | Undefined"

NONE = Static(None)
COMPUTED = "computed"  # `Atom.weak` of a weak result of run-time arithmetic. Other weak atoms have their `Static` there


@dataclass(frozen=True, slots=True, eq=False)
class Composite:
    """A vector, matrix, struct or complex number."""

    type: Aggregate
    items: tuple[Typed, ...]


@dataclass(frozen=True, slots=True, eq=False)
class EnumMember:
    """A member of an enumeration that is chosen at run time, held as its value."""

    enum: type[Enum]
    value: Atom


@dataclass(frozen=True, slots=True, eq=False)
class ArrayRef:
    """A strided view of an array. It has one buffer, or one shared or local array for each scalar of an element."""

    name: str
    element: ValueType
    memories: tuple[Memory, ...]
    offset: Atom
    shape: tuple[Atom, ...]
    strides: tuple[Atom, ...]
    unit: int = 0  # in a buffer, the bytes in which offset and strides are counted
    contiguous: bool = True
    guard: Atom = TRUE  # false if the index that made this view was out of bounds
    steps: tuple[Atom, ...] = ()  # strides within an element, if an array of scalars is seen as one of vectors
    use: ArrayUse | None = None  # None for a shared or local array

    def at(self, offset: Atom) -> ArrayRef:
        return replace(self, offset=offset)


class Window(NamedTuple):
    """What a subscript takes of one axis: every `step`-th position from `start`, or with no step, that one alone."""

    start: Atom
    step: Atom | None


@dataclass(frozen=True, slots=True, eq=False)
class LazyRef:
    """A lazy view (`LazyArray`), with the indices that its `leading` axes have been given so far."""

    name: str
    source: Static
    shape: tuple[Atom, ...]
    leading: tuple[Atom, ...] = ()
    guard: Atom = TRUE
    whole: LazyRef | None = None  # as it was before any index
    slices: tuple[tuple[Window, ...], ...] = ()  # that its indices pass through on their way to `whole`, in order


class NamedItems(tuple[Value, ...]):
    """The items of a named tuple."""

    source: Static

    def __new__(cls, items: tuple[Value, ...], source: Static) -> NamedItems:
        self = super().__new__(cls, items)
        self.source = source
        return self


@dataclass(frozen=True, slots=True, eq=False)
class FlatRef:
    """`x.flat`: an array indexed as if it had one axis."""

    array: ArrayRef | LazyRef


@dataclass(frozen=True, slots=True, eq=False)
class Range:
    """A `range` that has a run-time bound, or that a `for` may run as a loop."""

    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, slots=True, eq=False)
class Slice:
    """`start:stop:step` in a subscript. A bound that is left out is `NONE`."""

    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, slots=True, eq=False)
class DynamicSequence:
    """A sequence whose length is known only at run time. `item` evaluates the one at a position."""

    length: Atom
    item: Callable[[Value], Value]


@dataclass(frozen=True, slots=True, eq=False)
class Cursor:
    """A sequence that only a `for` can walk. `step(state)` gives whether there is an item, the item and a new state."""

    step: Value
    state: Value


@dataclass(frozen=True, slots=True, eq=False)
class Closure:
    """A function defined inside a kernel."""

    node: FunctionNode
    frame: Frame
    defaults: dict[str, Value]


@dataclass(frozen=True, slots=True, eq=False)
class Method:
    """A bound method."""

    function: Value
    receiver: Value


@dataclass(frozen=True, slots=True, eq=False)
class FormatString:
    """An f-string with run-time values: a template for `str.format`, and its arguments."""

    template: str
    args: tuple[Atom, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Keywords:
    """What `**kwargs` collects."""

    items: dict[str, Value]


@dataclass(frozen=True, slots=True, eq=False)
class TileValue:
    """A tile of `shoal.matrix`, whose elements are spread over the group. Its methods are those of the class `host`."""

    host: type
    shape: tuple[int, int]
    element: ValueType
    layout: Static  # hashable, and equal for tiles whose registers correspond
    registers: tuple[Value, ...]  # this thread's share, unless the tile is an accumulator
    accumulator: Value = NONE  # the storage of one that changes in place


@dataclass(frozen=True, slots=True, eq=False)
class Undefined:
    """The value of a variable that some path leaves unset, or on whose type paths disagree. Reading it is an error."""

    reason: str
    hint: str


def is_atom(value: Value) -> TypeIs[Atom]:
    return type(value) is Var or type(value) is Const


def as_atom(value: Value) -> Atom:
    """Narrows a value that the caller knows to be a typed scalar."""
    assert is_atom(value), value
    return value


def is_weak(value: Value) -> TypeGuard[Static]:
    """Whether this is a Python number, which takes its type from its use."""
    return type(value) is Static and isinstance(value.unguarded, int | float)


def is_weak_atom(value: Value) -> TypeGuard[Atom]:
    """Whether this is a Python number held as an `i32` or `f32`, which `widening` can recompute in 64 bits."""
    return is_atom(value) and value.weak is not None


def is_number(value: Value) -> TypeGuard[Number]:
    return is_atom(value) or is_weak(value)


def is_python_number(value: Value) -> TypeGuard[Static]:
    """As `is_weak`, counting Python's complex numbers too. Those are weak through their parts."""
    return type(value) is Static and isinstance(value.unguarded, int | float | complex)


def is_complex(value: Value) -> bool:
    if type(value) is Composite:
        return value.type.kind == "complex"
    return type(value) is Static and isinstance(value.unguarded, complex)


def is_numeric(value: Value) -> bool:
    """Whether this is a real or a complex number."""
    return is_number(value) or is_complex(value)


def any_complex(*values: Value) -> bool:
    """Whether these are numbers, of which at least one is complex."""
    return any(map(is_complex, values)) and all(map(is_numeric, values))


def is_none(value: Value) -> bool:
    return type(value) is Static and value.unguarded is None


def is_text(value: Value) -> TypeGuard[Static]:
    return type(value) is Static and isinstance(value.unguarded, str)


def is_shaped(value: Value) -> TypeGuard[Composite]:
    """Whether this is a vector or a matrix."""
    return type(value) is Composite and bool(value.type.shape)


def is_vector(value: Value) -> TypeGuard[Composite]:
    return type(value) is Composite and len(value.type.shape) == 1


def default_type(weak: Static) -> Scalar:
    return default_types().of_number(weak.unguarded)


def _tuple_of(items: list[ValueType | None]) -> ValueType | None:
    return tuple_type(*items) if items and None not in items else None


def find_value_type(value: Value) -> ValueType | None:
    """The value's type, with Python numbers in their default types. None if it is not data."""
    if isinstance(value, (Var, Const, Composite)):
        return value.type
    if isinstance(value, tuple):
        return _tuple_of([find_value_type(item) for item in value])
    return default_type(value) if is_weak(value) else complex_type(default_types().real) if is_complex(value) else None


def type_of(value: Value) -> ValueType:
    found = find_value_type(value)
    if found is None:
        raise CompileError(
            f"expected a number, vector, struct or tuple of them, not {describe(value)}", hint=misuse_hint(value)
        )
    return found


def named_type(value: Value) -> ValueType | None:
    """The type that a value such as `f32` or `(i32, vec3)` stands for, if any."""
    if isinstance(value, tuple):
        return _tuple_of([named_type(item) for item in value])
    return default_types().find_type(value.unguarded) if isinstance(value, Static) else None


def type_value(of: ValueType) -> Value:
    """The inverse of `named_type`."""
    if isinstance(of, Aggregate) and of.kind == "tuple":
        return tuple(map(type_value, of.items))
    return Static(public_type(of))


def parts(value: Composite | tuple[Value, ...]) -> tuple[Value, ...]:
    return value.items if isinstance(value, Composite) else tuple(value)


@overload
def scalars(value: Typed) -> list[Atom]: ...
@overload
def scalars(value: Value) -> list[Value]: ...
def scalars(value: Value) -> Sequence[Value]:
    if isinstance(value, tuple | Composite):
        return [scalar for part in parts(value) for scalar in scalars(part)]
    return [value]


def assemble(of: ValueType, source: Iterator[Atom]) -> Typed:
    """Builds a value of that type from its scalars in layout order: the inverse of `scalars`."""
    if isinstance(of, Scalar):
        return next(source)
    items = tuple(assemble(item, source) for item in of.items)
    return items if of.kind == "tuple" else Composite(of, items)


def make_shaped(shape: tuple[int, ...], components: Iterable[Value]) -> Composite:
    """A vector or matrix of typed scalars, which all have one type."""
    atoms = tuple(map(as_atom, components))
    return Composite(shaped_type(shape, atoms[0].type), atoms)


def compile_time(value: Value, what: str) -> Any:
    """The Python object behind a value that must be known at compile time. `what` names it in the error."""
    if isinstance(value, Static):
        return value.value
    if isinstance(value, Const):
        if value.weak and value.type.is_float:
            return float(value.weak.value)
        return float(value.value) if value.type.is_float else value.value
    if isinstance(value, tuple):
        return tuple(compile_time(item, what) for item in value)
    raise CompileError(
        f"{what} must be known at compile time, but is {describe(value)} that depends on the launch",
        hint="use a literal, a global or a parameter annotated Const[int]",
    )


def compile_time_int(value: Value, what: str) -> int:
    number = compile_time(value, what)
    if not isinstance(number, int):
        raise CompileError(f"{what} must be an integer, not {number!r}")
    return int(number)


_NOUNS: dict[type, str] = {
    ArrayRef: "an array",
    LazyRef: "a lazy view",
    FlatRef: "an array",
    Range: "a range",
    Slice: "a slice",
    Cursor: "a sequence that only a for statement can walk",
    DynamicSequence: "a sequence of run-time length",
    Closure: "a function",
    Method: "a method",
    FormatString: "an f-string",
    Keywords: "keyword arguments",
    Undefined: "unset",
}


def misuse_hint(*values: Value) -> str:
    """The hint for an error in which an array or a tile among these values was used as a number."""
    if any(isinstance(value, TileValue) for value in values):
        return "a tile's elements are spread over the group: use arithmetic, np.where, matrix.map or matrix.store"
    if any(map(is_complex, values)):
        return "a complex number never becomes real by itself: take .real, .imag or abs(...)"
    return "index it, as in x[i]" if any(isinstance(value, ArrayRef | LazyRef) for value in values) else ""


def describe(value: Value) -> str:
    """A phrase for error messages."""
    if isinstance(value, Static):
        known = value.unguarded
        if isinstance(known, FunctionType | ModuleType | type):
            return f"the {type(known).__name__} {known.__name__}"
        if isinstance(known, int) and known.bit_length() > 200:  # Python refuses to spell very long ones
            return f"an integer of {known.bit_length():,} bits"
        return (
            repr(known)[:60] if isinstance(known, int | float | complex | str | None) else f"a {type(known).__name__}"
        )
    if isinstance(value, EnumMember):
        return f"a {value.enum.__name__}"
    if isinstance(value, TileValue):
        kind = "a matrix tile" if is_none(value.accumulator) else "an accumulator"
        return f"{kind} of {value.shape[0]} x {value.shape[1]} {value.element}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    return f"a value of type {value.type}" if isinstance(value, Var | Const | Composite) else _NOUNS[type(value)]
