"""`transform`: a user's function, mapped over the elements."""

from __future__ import annotations

from typing import Any

from shoal.runtime.array.dtypes import requested_type
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.arguments import mapping_call
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.callable_checks import require_castable
from shoal.stdlib.core.hints import (
    ArrayLike,
    DTypeLike,
    OutLike,
)
from shoal.stdlib.core.operator_traits import Function
from shoal.stdlib.core.views import Map


@fused_call
def transform(x: ArrayLike, f: Function, *, dtype: DTypeLike | None = None, out: OutLike | None = None) -> Any:
    """`f` of each element. For a tuple of arrays, `f` takes one argument from each; a tuple result gives a tuple."""
    call, returned = mapping_call(x, f, dtype, out)
    (source,) = call.inputs
    element = returned if dtype is None else requested_type(dtype, returned, device=call.device)
    require_castable(returned, element)
    output = call.output(out, source.shape, element, in_place=source)
    write_output(output, Map(source, f, element), call.device)
    return call.finish(output)
