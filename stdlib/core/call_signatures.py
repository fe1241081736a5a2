"""Call signatures: a call's arguments, split into what its commands depend on and what a command graph can rebind."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CellType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted
from shoal.dsl.types import TYPED_NUMBERS, Aggregate, find_type, has_struct
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.dtypes import from_host_value, to_host_value
from shoal.runtime.array.layout import Layout
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import HookStack, is_differentiating
from shoal.runtime.device.memory_pool import Storage
from shoal.stdlib.core.broadcast_map import Uniform
from shoal.stdlib.core.captured_arrays import is_closed
from shoal.stdlib.core.deferred_views import SPARE_BINDINGS, as_view, inlined_view
from shoal.stdlib.core.expressions import Expression, inlined
from shoal.stdlib.core.formulas import Formula
from shoal.stdlib.core.operator_traits import NAMED
from shoal.stdlib.core.views import View

_Given: TypeAlias = tuple[Array, Expression | View | None]  # an array, and what is computed in its place
_BY_VALUE = frozenset({NoneType, EllipsisType, bool, int, str, np.ufunc, Scalar, Formula})


class PlainRecord:
    """The base of a class whose objects never change and hold only numbers, so that a signature can count those."""


class Signature:
    """The arguments of one call on one device, added in order. The caller holds the driver's lock throughout.

    Calls with equal `parts` differ only in their `storages`, in the `numbers` of their `Uniform`s and fused
    expressions, and in what their `functions` capture.
    """

    __slots__ = ("arrays", "device", "functions", "has_inlined", "is_cacheable", "kept", "numbers", "parts", "storages")

    def __init__(self, function: object, device: Device) -> None:
        self.device, self.is_cacheable, self.has_inlined = device, True, False
        self.parts: list[object] = [function, device]
        self.kept: list[object] = []  # objects whose ids are among the parts
        self.arrays: list[_Given] = []
        self.storages: list[Storage] = []
        self.numbers: tuple[object, ...] = ()
        self.functions: list[FunctionType] = []

    def add(self, values: Iterable[Any], fusing_under: HookStack | None = None) -> None:
        """Adds arguments. With `fusing_under`, the active hooks, a deferred array counts as its expression."""
        parts, storages = self.parts, self.storages
        for value in values:
            kind = type(value)
            if kind is Array:
                storage, layout, expression = value._storage, value._layout, None
                if storage.device is not self.device:
                    self.is_cacheable = False
                elif storage.computation and fusing_under is not None and layout.shape:
                    expression = self._inlined(value, fusing_under)
                self.arrays.append((value, expression))
                if expression is not None and not isinstance(expression, Expression):
                    self.has_inlined = True
                    self.add((expression,))
                    continue
                if expression:
                    parts += expression.formula, layout.shape
                    self.numbers += tuple(expression.numbers.values())
                    self.has_inlined = True
                for source, own in expression.leaves if expression else ((storage, layout),):
                    if source in storages:
                        parts += Storage, storages.index(source)
                    else:
                        storages.append(source)
                    parts.append(own)
            elif kind in _BY_VALUE:
                parts += kind, value
            elif id(value) in NAMED:
                parts.append(value)
            elif kind is FunctionType and not _is_fixed(value):
                parts += kind, id(value.__code__)
                self.kept.append(value.__code__)
                if not is_closed(value):
                    parts.append(FunctionType)
                    self.functions.append(value)
            elif kind is tuple or _is_list_of_arrays(value):
                parts += kind, len(value)
                self.add(value, fusing_under)
            elif kind is slice:
                parts += kind, value.start, value.stop, value.step
                self.is_cacheable &= {*map(type, parts[-3:])} <= {int, NoneType}
            elif kind is Uniform:
                parts += kind, type(value.value)
                self.numbers += (value.value,)
            elif kind is float:
                parts += kind, value.hex()  # which tells the zeros apart, and makes NaN equal to itself
            elif isinstance(value, TYPED_NUMBERS):
                parts += kind, value.tobytes()
            elif isinstance(value, View):
                parts += kind, *vars(value)
                self.add(vars(value).values())
            elif isinstance(value, PlainRecord):
                parts += kind, *vars(value).values()
            elif _is_fixed(value):
                parts += kind, value
            elif element := aggregate_type_of(value):
                parts += element, from_host_value(value, element).tobytes()
            else:
                self.is_cacheable = False

    def structs(self) -> list[object]:
        """The types in it that have structs, whose methods may capture anything, as a function may."""
        types: list[Any] = [part.element if type(part) is Layout else part for part in self.parts]
        return [each for each in types if has_struct(each)]

    def can_bind(self, others: int = 0) -> bool:
        """Whether a kernel can bind the storages so far and that many others, beside an algorithm's own."""
        return len(self.storages) + others <= self.device.limits.max_buffers - SPARE_BINDINGS

    def _inlined(self, array: Array, hooks: HookStack) -> Expression | View | None:
        pending = array._storage.computation
        if type(pending) is not Expression:
            return inlined_view(array, hooks)
        if hooks and is_differentiating() and any(leaf.size < pending.layout.size for _, leaf in pending.leaves):
            return None  # only an elementwise kernel's adjoint sums a broadcast operand's gradient in registers
        return inlined(array, hooks)


def aggregate_type_of(value: object) -> Aggregate | None:
    """The type of a vector, a matrix or a struct on the host."""
    found = find_type(type(value))
    return found if isinstance(found, Aggregate) and found.kind in ("vec", "mat", "struct") else None


def _is_list_of_arrays(value: object) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is Array


def _is_fixed(value: object) -> bool:
    """Whether it is a type or a function of Shoal's, NumPy's or Python's, whose meaning never changes."""
    if isinstance(value, FunctionType):
        return not value.__closure__ and "<locals>" not in value.__qualname__ and is_trusted(value)
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    if isinstance(value, type):
        return issubclass(value, np.generic) or value in (bool, int, float)
    return (isinstance(value, np.dtype) and not value.names) or isinstance(value, Aggregate)


class Arguments:
    """Rebuilds the values that a signature was given, in the same order, with a lazy view for each inlined array.

    With `stand_ins` for the storages, it also stands in for each array and function, so that a graph can be captured.
    """

    def __init__(self, signature: Signature, stand_ins: Sequence[Storage] = ()) -> None:
        self._given: Iterator[_Given] = iter(signature.arrays)
        self._stand_ins = dict(zip(signature.storages, stand_ins, strict=False))
        self.arrays: list[object] = []
        self.uniforms: list[Uniform] = []
        self.functions: list[FunctionType] = []

    def rebuilt(self, value: Any) -> Any:
        kind, stand_ins = type(value), self._stand_ins
        if kind is Array:
            _, expression = next(self._given)
            if isinstance(expression, View):
                self.arrays.append(None)
                return self.rebuilt(expression)
            if expression:
                arrays = [_wrap(stand_ins.get(storage, storage), own) for storage, own in expression.leaves]
                value = as_view(expression, arrays, value.shape)
                self.uniforms += value._uniforms
            elif stand_ins:
                value = _wrap(stand_ins[value._storage], value._layout)
            self.arrays.append(value)
        elif kind is tuple or _is_list_of_arrays(value):
            value = kind(map(self.rebuilt, value))
        elif kind is Uniform:
            self.uniforms.append(value := Uniform(value=value.value))
        elif isinstance(value, View):
            value = copy.copy(value)
            vars(value).update({name: self.rebuilt(item) for name, item in vars(value).items()})
        elif stand_ins and kind is FunctionType and not (id(value) in NAMED or _is_fixed(value) or is_closed(value)):
            cells = tuple([CellType() for _ in value.__closure__ or ()])
            value = FunctionType(value.__code__, value.__globals__, value.__name__, None, cells)
            self.functions.append(value)
        elif stand_ins and (element := aggregate_type_of(value)):  # a copy, as the caller may change its own
            value = to_host_value(from_host_value(value, element), element)
        return value


def while_bound(stand_ins: list[FunctionType], functions: list[FunctionType], action: Callable[[], Any]) -> Any:
    """Does something while each stand-in captures what its function does. None if they are not alike."""
    try:
        for stand_in, function in zip(stand_ins, functions):  # noqa: B905
            if stand_in.__globals__ is not function.__globals__:
                return None
            stand_in.__defaults__, stand_in.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
            stand_in.__annotations__, stand_in.__dict__ = function.__annotations__, function.__dict__
            for own, cell in zip(stand_in.__closure__ or (), function.__closure__ or ()):  # noqa: B905
                try:
                    own.cell_contents = cell.cell_contents
                except ValueError:  # it has not been assigned yet
                    return None
        return action()
    finally:
        for stand_in in stand_ins:  # so that a graph keeps none of the user's objects alive
            stand_in.__defaults__, stand_in.__kwdefaults__, stand_in.__dict__ = None, None, {}
            for own in stand_in.__closure__ or ():
                own.cell_contents = None
