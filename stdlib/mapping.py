"""Algorithms that compute each element of their result on its own."""

from __future__ import annotations

from typing import Any

from shoal.dsl.types import value_type
from shoal.runtime.callers import library_call
from shoal.stdlib.base.algebra import Function
from shoal.stdlib.base.functions import mapped_type, require_castable
from shoal.stdlib.base.moving import assign
from shoal.stdlib.base.operands import Call
from shoal.stdlib.base.views import Map, element_of


@library_call
def transform(x: Any, f: Function, *, dtype: Any = None, out: Any = None) -> Any:
    """`f` of each element. For a tuple of arrays, `f` takes one argument from each; a tuple result gives a tuple."""
    call = Call({"x": x}, out, (f,))
    (source,) = call.sources
    returned = mapped_type(f, element_of(source), call.device, "f")
    element = returned if dtype is None else value_type(dtype)
    require_castable(returned, element)
    sink = call.output(out, source.shape, element, in_place=source)
    assign(sink, Map(source, f, element), call.device)
    return call.finish(sink)
