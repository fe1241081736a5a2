"""The arrays that users' functions capture, which count as inputs when `out` might overlap one."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from types import FunctionType

import numpy as np

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.reachability import ObjectWalker, is_self_contained
from shoal.dsl.front.source import FunctionNode, find_definition
from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device

_MAX_REFERENCES = 2000
_HOLD_NO_ARRAYS = (np.generic, np.ndarray, np.ufunc, np.dtype, Scalar, Device)


def reachable_arrays(functions: Iterable[object]) -> list[Array] | None:
    """Every `Array` that the functions could read, and perhaps a few more. None if they reach too far to tell."""
    roots = [function for function in functions if not is_self_contained(function)]
    if not roots:
        return []
    found: dict[int, Array] = {}
    walker = ObjectWalker(enters_object=lambda value: not isinstance(value, _HOLD_NO_ARRAYS))
    for count, reference in enumerate(walker.walk(roots)):
        if count > _MAX_REFERENCES:
            return None
        if isinstance(reference.value, Array):
            found[id(reference.value)] = reference.value
    return list(found.values())


def is_closed(function: FunctionType) -> bool:
    """Whether its code alone says what it computes: it captures nothing, and has no annotation to convert by."""
    if not is_self_contained(function) or function.__annotations__:
        return False
    try:
        return function.__code__.co_name == "<lambda>" or not _annotates_variables(find_definition(function)[1])
    except CompileError:  # it has no source, which compiling it will report
        return False


@functools.lru_cache(maxsize=1024)
def _annotates_variables(definition: FunctionNode) -> bool:
    """Only the syntax tells, since Python compiles no code for a local variable's annotation."""
    return any(isinstance(node, ast.AnnAssign) for node in ast.walk(definition))
