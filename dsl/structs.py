"""`@struct`: classes whose instances are kernel values."""

from __future__ import annotations

import inspect
import sys
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_origin

from shoal.dsl.types import Aggregate, ValueType, find_type, host_leaves, host_value, leaves, struct_type

_Class = TypeVar("_Class", bound=type)


@dataclass_transform()
def struct(cls: _Class) -> _Class:
    """Makes a class with annotated fields a value type, laid out as the aligned structured dtype `np.dtype(cls)`.

    Fields are given by position or by name. One that is left out takes its default, or else zero.
    """
    if "__init__" in vars(cls):
        raise TypeError(
            f"@struct writes {cls.__name__}.__init__ itself; use a static method to make one in another way"
        )
    scope = sys._getframe(1)
    fields: dict[str, ValueType] = {}
    for base in reversed(cls.__bases__):
        if isinstance(inherited := find_type(base), Aggregate):
            fields.update(zip(inherited.fields, inherited.items, strict=True))
    for name, annotation in inspect.get_annotations(cls).items():
        while isinstance(annotation, str):
            annotation = eval(annotation, scope.f_globals, dict(scope.f_locals))
        if ClassVar in (annotation, get_origin(annotation)):
            continue
        if (field_type := find_type(annotation)) is None:
            raise TypeError(f"{cls.__name__}.{name} is {annotation!r}: a field is a scalar, vec, mat, tuple or struct")
        fields[name] = field_type
    if not fields:
        raise TypeError(f"@struct {cls.__name__} needs at least one annotated field")
    _equip(cls, fields)
    return cls


def record_struct(fields: dict[str, ValueType]) -> Aggregate:
    """A struct for a structured dtype that no class declares."""
    return _equip(type("record", (), {"__reduce__": _reduce_record}), fields)


def field_defaults(of: Aggregate) -> dict[str, Any]:
    return {name: getattr(of.host, name) for name in of.fields if name in of.host._shoal_defaults}


def _equip(cls: Any, fields: dict[str, ValueType]) -> Aggregate:
    of = cls._shoal_type = struct_type(cls, fields)
    cls._shoal_defaults = {name for name in fields if name != "dtype" and hasattr(cls, name)}
    cls.__numpy_dtype__ = cls.dtype = of.dtype
    cls.__init__, cls.__setattr__ = _initialise, _set_field
    for name, method in (("__repr__", _show), ("__eq__", _equals), ("__hash__", None), ("__match_args__", of.fields)):
        if name not in vars(cls):
            setattr(cls, name, method)
    return of


def _initialise(self: Any, /, *args: Any, **named: Any) -> None:
    of = self._shoal_type
    given = dict(zip(of.fields, args, strict=False))
    if len(args) > len(of.fields) or not named.keys() <= set(of.fields) - given.keys():
        raise TypeError(f"{of} takes each of its fields once: {', '.join(of.fields)}")
    given = field_defaults(of) | given | named
    for name, item in zip(of.fields, of.items, strict=True):
        setattr(self, name, given[name] if name in given else host_value(item, (0 for _ in leaves(item))))


def _set_field(self: Any, name: str, value: Any) -> None:
    of = self._shoal_type
    if name not in of.fields:
        raise AttributeError(f"{of} has no field {name!r}")
    item = of.items[of.fields.index(name)]
    try:
        object.__setattr__(self, name, host_value(item, iter(host_leaves(value, item))))
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{of}.{name}: {error}") from None


def _show(self: Any) -> str:
    of = self._shoal_type
    return f"{of}({', '.join(f'{name}={getattr(self, name)!s}' for name in of.fields)})"


def _equals(self: Any, other: Any) -> bool:
    of = self._shoal_type
    return type(other) is type(self) and host_leaves(self, of) == host_leaves(other, of)


def _reduce_record(self: Any) -> tuple[Any, ...]:
    return _restore_record, (self._shoal_type.dtype, host_leaves(self, self._shoal_type))


def _restore_record(dtype: Any, scalars: list[Any]) -> Any:
    of = find_type(dtype)
    assert of is not None
    return host_value(of, iter(scalars))
