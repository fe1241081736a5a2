"""How layers take their operands and give their results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import Input, View, element_of
from shoal.stdlib.nn.floats import float_element

_Layer = TypeVar("_Layer", bound=Callable[..., Any])


def also_named(**parameters: str) -> Callable[[_Layer], _Layer]:
    """Lets a layer take other keywords, such as torch's, for its parameters: `also_named(dim="axis")`."""

    def decorate(layer: _Layer) -> _Layer:
        @functools.wraps(layer)
        def call(*args: object, **named: object) -> Any:
            for alias in parameters.keys() & named.keys() if named else ():
                if parameters[alias] in named:
                    raise TypeError(f"{layer.__name__}() got both {alias}= and {parameters[alias]}=, its other name")
                named[parameters[alias]] = named.pop(alias)
            return layer(*args, **named)

        return cast(_Layer, call)

    return decorate


def stored(call: LibraryCall, source: Input) -> Array:
    """The source as an array: a lazy view is computed into a new one."""
    return source if isinstance(source, Array) else materialised(source, call.device)


def float_arrays(operands: Mapping[str, ArrayLike | None], out: OutLike | None) -> tuple[LibraryCall, dict[str, Array]]:
    """The call, and by name those of its operands that aren't None."""
    given = {name: data for name, data in operands.items() if data is not None or name == "input"}
    call = LibraryCall(dict(zip(given, together([*given.values()]), strict=True)), out)
    for name, source in zip(given, call.inputs, strict=True):
        float_element(source, name)
    return call, {name: stored(call, source) for name, source in zip(given, call.inputs, strict=True)}


def delivered(call: LibraryCall, result: Array, out: OutLike | None) -> Any:
    """What the caller gets for a new array. Without `out`, a deferred one stays so."""
    if out is None:
        return call.finish(result)
    output = cast("Array", call.output(out, result.shape, element_of(result), in_place=call.inputs[0]))
    output[...] = result
    return call.finish(output)


def by_planes(x: Array, rank: int, view_of: Callable[[Array], View]) -> Array:
    """A view's elements, where it acts on the last `rank` axes and gets the others as one.

    A launch has up to three axes, so threads then find their elements without dividing.
    """
    leading = x.shape[: x.ndim - rank]
    result = materialised(view_of(x.reshape(math.prod(leading), *x.shape[len(leading) :])), x.device)
    return result.reshape(*leading, *result.shape[1:])
