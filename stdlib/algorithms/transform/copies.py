"""A source as the result of a call, and the element type that several sources have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.scalars import BOOL, F32, F64, I32, Scalar
from shoal.dsl.types import (
    Aggregate,
    ValueType,
    complex_type,
    is_complex_type,
    is_number_type,
    real_type,
    tuple_type,
    type_of_dtype,
)
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.hints import OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.shapes import checked_length
from shoal.stdlib.core.views import Input, element_of


def as_result(call: LibraryCall, source: Input, out: OutLike | None) -> Any:
    """Evaluates a source into `out`, or into a new array, as the result of a call."""
    checked_length(source.size, "the result's size")
    output = call.output(out, source.shape, element_of(source))
    write_output(output, source, call.device)
    return call.finish(output)


def common_type(elements: Sequence[ValueType], numbers: Sequence[float], names: str) -> ValueType:
    """NumPy's promotion of typed elements and weak Python numbers, except that it never brings in `f64`."""
    distinct = list(dict.fromkeys(elements))
    has_float = any(isinstance(number, float) for number in numbers)
    is_complex = any(map(is_complex_type, distinct)) or any(isinstance(number, complex) for number in numbers)
    if is_complex and all(map(is_number_type, distinct)):
        return complex_type(common_type([*map(real_type, distinct), F32], (), names))
    if not distinct:
        return F32 if has_float else BOOL if all(isinstance(number, bool) for number in numbers) else I32
    scalars = [element for element in distinct if isinstance(element, Scalar)]
    if len(scalars) == len(distinct):
        promoted = type_of_dtype(np.result_type(*[scalar.dtype for scalar in scalars], *numbers))
        if distinct == [BOOL] and promoted is not BOOL:
            return F32 if has_float else I32
        if promoted is not None and (promoted is not F64 or F64 in scalars):
            return promoted
        if has_float or any(scalar.is_float for scalar in scalars):
            return F32
    elif len(distinct) == 1:
        return distinct[0]
    else:
        rows = [element.items for element in distinct if isinstance(element, Aggregate) and element.kind == "tuple"]
        if len(rows) == len(distinct) and len(set(map(len, rows))) == 1:
            return tuple_type(*[common_type(column, (), names) for column in zip(*rows, strict=True)])
    raise TypeError(f"{names} hold {' and '.join(map(str, distinct))}, which have no common type: use astype")
