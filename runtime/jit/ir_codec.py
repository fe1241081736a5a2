"""Kernels and builds as JSON, for the disk cache. Unlike a pickle, it can make objects only of the classes listed here.

An object is a list of its class's name and its fields. Each is numbered once it is complete, and is `{"": number}` when
it recurs. The cache's keys cover Shoal's own source, so a field can be added or moved without a migration.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from shoal.backends.build_result import Build
from shoal.backends.error_records import Field, Message, Reports
from shoal.backends.interface import Shader
from shoal.backends.lower.dispatch import DispatchGrid
from shoal.dsl.diagnostics import Span
from shoal.dsl.front.fingerprints import NoStableNameError
from shoal.dsl.ir import nodes
from shoal.dsl.ir.nodes import Const, Memory, Var
from shoal.dsl.scalars import Scalar, scalar_named

_LITERALS = frozenset({type(None), bool, int, str})
_STATEMENTS = (nodes.Op, nodes.Access, nodes.Report, nodes.Call, nodes.If, nodes.Loop, nodes.For, nodes.Break)
_RECORDS = (*_STATEMENTS, nodes.Site, nodes.Function, nodes.Axis, nodes.Kernel, Build, Shader, DispatchGrid, Message)


def _var(scalar: Scalar, name: str, mutable: bool, low: int, high: int, zeros: int) -> Var:
    var = Var(scalar, name, mutable)
    var.low, var.high, var.zeros = low, high, zeros
    return var


def _const(scalar: Scalar, value: Any) -> Const:
    return Const(scalar, np.frombuffer(bytes.fromhex(value), scalar.dtype)[0] if scalar.is_float else value)


def _fields(cls: Any) -> Callable[[Any], Iterable[object]]:
    names = [field.name for field in dataclasses.fields(cls)]
    return lambda record: [getattr(record, name) for name in names]


# For each class, how to take an object apart and how to put it together.
_FORMS: dict[type, tuple[Callable[[Any], Iterable[object]], Callable[..., object]]] = {
    **{cls: (_fields(cls), cls) for cls in _RECORDS},
    Span: (tuple, Span),
    Field: (tuple, Field),
    Scalar: (lambda scalar: [scalar.name], scalar_named),
    Var: (attrgetter("type", "name", "mutable", "low", "high", "zeros"), _var),
    Const: (lambda const: [const.type, const.value.tobytes().hex() if const.type.is_float else const.value], _const),
    # A memory's `arrays` are left out, as they need the guards' types.
    Memory: (attrgetter("space", "name", "element", "length", "width", "has_private_vectors"), Memory),
    Reports: (lambda reports: [reports.messages], Reports),
}
_MAKERS = {cls.__name__: make for cls, (_, make) in _FORMS.items()}


def encode(value: object, shared: Sequence[object] = ()) -> str:
    """One line of text. The `shared` objects are left out, and `decode` is given its own in their place."""
    numbers = {id(each): number for number, each in enumerate(shared)}
    count = len(shared)

    def plain(value: Any) -> object:
        nonlocal count
        kind = type(value)
        if kind in _LITERALS:
            return value
        if kind is tuple or kind is list:
            return [kind is tuple, *map(plain, value)]
        if id(value) in numbers:
            return {"": numbers[id(value)]}
        if kind not in _FORMS:
            raise NoStableNameError
        data = [kind.__name__, *map(plain, _FORMS[kind][0](value))]
        numbers[id(value)] = count
        count += 1
        return data

    return json.dumps(plain(value), separators=(",", ":"), check_circular=False)


def decode(text: str, shared: Sequence[object] = ()) -> Any:
    numbered = list(shared)

    def made(data: Any) -> object:
        if type(data) is dict:
            return numbered[data[""]]
        if type(data) is not list:
            return data
        tag, *parts = map(made, data)
        if type(tag) is not str:
            return tuple(parts) if tag else parts
        numbered.append(_MAKERS[tag](*parts))
        return numbered[-1]

    return made(json.loads(text))
