"""Value types: how users name them, and how they lie in memory."""

from __future__ import annotations

import functools
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeGuard, TypeVar

import ml_dtypes
import numpy as np

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.scalars import BF16, BOOL, F32, F64, I32, Scalar, scalar_of

if TYPE_CHECKING:  # so that type checkers read a kernel as ordinary arithmetic
    bool_: TypeAlias = bool
    i8: TypeAlias = int
    u8: TypeAlias = int
    i16: TypeAlias = int
    u16: TypeAlias = int
    i32: TypeAlias = int
    u32: TypeAlias = int
    i64: TypeAlias = int
    u64: TypeAlias = int
    f16: TypeAlias = float
    bf16: TypeAlias = float
    f32: TypeAlias = float
    f64: TypeAlias = float
    c64: TypeAlias = complex
    c128: TypeAlias = complex
else:
    bool_ = np.bool_
    i8, i16, i32, i64 = np.int8, np.int16, np.int32, np.int64
    u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
    f16, f32, f64 = np.float16, np.float32, np.float64
    bf16 = ml_dtypes.bfloat16
    c64, c128 = np.complex64, np.complex128

# The classes of host scalars that have a type of their own. NumPy doesn't count `bfloat16` among its numbers.
TYPED_FLOATS = (np.floating, ml_dtypes.bfloat16)
TYPED_NUMBERS = (np.number, np.bool_, ml_dtypes.bfloat16)

MAX_PARTS = 400_000  # of one value: its items, their items, and so on
MAX_SIDE = 16  # of a vector or matrix
COMPILE_TIME = "shoal.Const"
_T = TypeVar("_T")
Const: TypeAlias = Annotated[_T, COMPILE_TIME]


class Aggregate:
    """A "vec", "mat", "struct", "tuple" or "complex" type. There is one instance of each, so compare with `is`."""

    def __init__(
        self,
        kind: str,
        name: str,
        items: Sequence[ValueType],
        *,
        shape: tuple[int, ...] = (),
        fields: Sequence[str] = (),
    ) -> None:
        self.kind, self.name, self.items, self.shape, self.fields = kind, name, tuple(items), shape, tuple(fields)
        self.parts: int = sum(1 + item.parts if isinstance(item, Aggregate) else 1 for item in items)
        if self.parts > MAX_PARTS:
            raise CompileError(
                f"{name if fields else 'this tuple'} has over {MAX_PARTS:,} items, counting those of the tuples and"
                " structs inside it",
                hint="use an array",
            )
        self.host: Any = tuple  # the class of its values on the host
        self.dtype: np.dtype[Any]
        if shape:
            self.dtype = np.dtype((items[0].dtype, shape))
            self.offsets = tuple(k * items[0].size for k in range(len(items)))
        elif kind == "complex":
            self.dtype = np.dtype(f"c{2 * items[0].size}")
            self.host, self.offsets = self.dtype.type, (0, items[0].size)
        else:
            names = fields or [f"f{k}" for k in range(len(items))]
            self.dtype = np.dtype([(field, item.dtype) for field, item in zip(names, items, strict=True)], align=True)
            placed: Any = self.dtype.fields
            self.offsets = tuple(int(placed[field][1]) for field in names)
        self.size: int = self.dtype.itemsize

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        if self.kind == "complex":
            return complex_type, (self.items[0],)
        if self.kind == "struct":
            return restore_struct_type, (self.host, dict(zip(self.fields, self.items, strict=True)))
        return (shaped_type, (self.shape, self.items[0])) if self.shape else (tuple_type, self.items)


ValueType: TypeAlias = Scalar | Aggregate
C64 = Aggregate("complex", "c64", (F32, F32), fields=("real", "imag"))
C128 = Aggregate("complex", "c128", (F64, F64), fields=("real", "imag"))
_PYTHON_TYPES: dict[Any, ValueType] = {int: I32, float: F32, bool: BOOL, complex: C64}
_STRUCTS: list[Aggregate] = []


def complex_type(part: ValueType) -> Aggregate:
    """The narrowest complex type for parts of that float type."""
    return C128 if part is F64 else C64


def is_complex_type(of: ValueType | None) -> TypeGuard[Aggregate]:
    return of is C64 or of is C128


def is_number_type(of: ValueType | None) -> bool:
    """Whether it is a scalar or complex type: one of NumPy's plain dtypes."""
    return isinstance(of, Scalar) or is_complex_type(of)


@functools.cache
def has_struct(of: ValueType) -> bool:
    """Whether it is or holds a struct, whose operators are the user's methods and may capture anything."""
    return isinstance(of, Aggregate) and (of.kind == "struct" or any(map(has_struct, of.items)))


def real_type(of: ValueType) -> Scalar:
    """The type of a number's real part."""
    return leaves(of)[0][0]


@functools.cache
def tuple_type(*items: ValueType) -> Aggregate:
    return Aggregate("tuple", f"({', '.join(map(str, items))}{',' * (len(items) == 1)})", items)


@functools.cache
def shaped_type(shape: tuple[int, ...], scalar: Scalar) -> Aggregate:
    """The vector or matrix type. Its items are the scalars in C order."""
    from shoal.dsl.vectors import host_class

    kind, sizes = "vec" if len(shape) == 1 else "mat", ", ".join(map(str, shape))
    name = f"{kind}{shape[0]}" if scalar is F32 and len(set(shape)) == 1 else f"{kind}({sizes}, {scalar})"
    result = Aggregate(kind, name, [scalar] * math.prod(shape), shape=shape)
    result.host = host_class(result)
    return result


def struct_type(cls: type, fields: dict[str, ValueType]) -> Aggregate:
    result = Aggregate("struct", cls.__name__, list(fields.values()), fields=list(fields))
    result.host = cls
    _STRUCTS.append(result)
    return result


def restore_struct_type(cls: Any, fields: dict[str, ValueType]) -> Aggregate:
    """The type of an unpickled class, which has none yet if it came by value. Pickles name this function."""
    if "_shoal_type" not in vars(cls):
        cls._shoal_type = struct_type(cls, fields)
    found: Aggregate = cls._shoal_type
    return found


def are_equivalent_structs(a: ValueType | None, b: ValueType) -> bool:
    """Whether two structs have one name and layout, as when a declaration is run twice or sent to another process."""
    if not (isinstance(a, Aggregate) and isinstance(b, Aggregate) and a.kind == b.kind == "struct"):
        return False
    return a.name in (b.name, "record") and a.dtype == b.dtype


def find_type(name: Any, python_types: Mapping[type, ValueType] = _PYTHON_TYPES) -> ValueType | None:
    """The type that a cast, an annotation or a `dtype` argument names, or None if it isn't one."""
    if isinstance(name, Scalar | Aggregate):
        return name
    if isinstance(name, np.dtype):
        return type_of_dtype(name)
    if isinstance(name, tuple) or typing.get_origin(name) is tuple:
        given = name if isinstance(name, tuple) else typing.get_args(name)
        items = [find_type(item, python_types) for item in given]
        return tuple_type(*items) if items and None not in items else None
    if not isinstance(name, type):
        return None
    if name in python_types:
        return python_types[name]
    if issubclass(name, np.generic):
        try:
            return type_of_dtype(np.dtype(name))
        except TypeError:  # an abstract type, such as np.floating
            return None
    found: ValueType | None = vars(name).get("_shoal_type")
    return found


def value_type(name: Any) -> ValueType:
    """As `find_type`, but it also takes whatever `np.dtype` does, and raises `TypeError`."""
    found = find_type(name)
    if found is None and isinstance(name, str | list):
        found = type_of_dtype(np.dtype(name))
    if found is None:
        raise TypeError(
            f"{name!r} is not a Shoal type: use bool_, an integer or float of up to 64 bits, c64, c128, a vec, a mat "
            "or a @struct"
        )
    return found


def type_of_dtype(dtype: np.dtype[Any]) -> ValueType | None:
    """The type whose values `dtype` holds, whatever its byte order and padding."""
    if dtype.subdtype:
        base, shape = type_of_dtype(dtype.base), dtype.shape
        fits = isinstance(base, Scalar) and len(shape) <= 2 and all(2 <= size <= MAX_SIDE for size in shape)
        return shaped_type(shape, base) if fits else None
    if dtype.kind == "c":
        return {C64.size: C64, C128.size: C128}.get(dtype.itemsize)
    if dtype == BF16.dtype:
        return BF16
    if not dtype.names:
        return scalar_of(dtype.kind, 8 * dtype.itemsize) if dtype.kind in "biuf" and dtype.itemsize <= 8 else None
    # Two structs may have one layout: prefer the one from which this very dtype came, then the newest.
    for known in reversed(_STRUCTS):
        if known.dtype is dtype:
            return known
    fields = {name: type_of_dtype(dtype[name]) for name in dtype.names}
    if None in fields.values():
        return None
    for known in reversed(_STRUCTS):
        if known.fields == dtype.names and [item.dtype for item in known.items] == [
            t and t.dtype for t in fields.values()
        ]:
            return known
    from shoal.dsl.structs import record_struct

    return record_struct({name: item for name, item in fields.items() if item})


def public_type(of: ValueType) -> Any:
    """The name by which users know a type. That of a tuple type is a tuple."""
    if isinstance(of, Scalar):
        return of.dtype.type
    return tuple(map(public_type, of.items)) if of.kind == "tuple" else of.host


@functools.cache
def leaves(of: ValueType) -> tuple[tuple[Scalar, int], ...]:
    """Each scalar of a value, with its offset in bytes."""
    if isinstance(of, Scalar):
        return ((of, 0),)
    return tuple(
        (scalar, start + offset)
        for item, start in zip(of.items, of.offsets, strict=True)
        for scalar, offset in leaves(item)
    )


def refuse_gradient(value: Any) -> None:
    """Where only a host value will do: raises `UnsupportedError` if this is a number that carries a gradient."""
    if hasattr(type(value), "_refuse_on_host"):
        value._refuse_on_host()


def host_scalar(value: Any, scalar: Scalar) -> Any:
    """`value` as a NumPy scalar. Raises `OverflowError` if it doesn't fit, and `TypeError` if it needs a cast."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, ml_dtypes.bfloat16):
        value = np.float32(value)
    if not isinstance(value, int | float | np.number | np.bool_) or isinstance(value, np.complexfloating):
        refuse_gradient(value)
        raise TypeError(f"expected {scalar}, not {type(value).__name__}")
    if scalar.is_int:
        if isinstance(value, float | np.floating):
            raise TypeError(f"expected {scalar}, not the float {value}; round or cast it first")
        if not scalar.lowest <= int(value) <= scalar.highest:
            raise OverflowError(f"{value} doesn't fit in {scalar}")
    with np.errstate(over="ignore"):
        return scalar.dtype.type(float(value) if scalar is BF16 else value)


def host_leaves(value: Any, of: ValueType) -> list[Any]:
    """The scalars of a host value, converted to those of `of`."""
    if isinstance(of, Scalar):
        return [host_scalar(value, of)]
    if of.kind == "complex":
        number = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
        parts = [number.real, number.imag] if isinstance(number, (int, float, complex, *TYPED_NUMBERS)) else []
    elif of.shape:
        given = np.asarray(value, object) if isinstance(value, tuple | list) else np.asarray(value)
        parts = list(given.flat) if given.shape == of.shape else []
    elif of.kind == "struct" and (isinstance(value, of.host) or are_equivalent_structs(find_type(type(value)), of)):
        parts = [getattr(value, field) for field in of.fields]
    else:
        parts = list(value.item() if isinstance(value, np.void) else value if isinstance(value, tuple) else ())
    if len(parts) != len(of.items):
        raise TypeError(f"expected {of}, not {value!r}")
    return [leaf for part, item in zip(parts, of.items, strict=True) for leaf in host_leaves(part, item)]


def host_value(of: ValueType, scalars: Iterator[Any]) -> Any:
    """The host value that has these scalars."""
    if isinstance(of, Scalar):
        return next(scalars)
    parts = [host_value(item, scalars) for item in of.items]
    if of.kind == "complex":
        return of.host(complex(*parts))
    return tuple(parts) if of.kind == "tuple" else of.host(*parts)


def type_of_host(value: Any) -> ValueType | None:
    """The type of a host value, with Python's numbers as `i32`, `f32`, `c64` and `bool_`."""
    if isinstance(value, tuple):
        items = [type_of_host(item) for item in value]
        return tuple_type(*items) if items and None not in items else None
    if isinstance(value, np.generic):
        return type_of_dtype(value.dtype)
    if isinstance(value, int | float):
        return BOOL if isinstance(value, bool) else I32 if isinstance(value, int) else F32
    return find_type(type(value))
