"""Debug information: how the user's arrays lie in the IR's memories, for the simulator's messages and debugger."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from shoal.dsl.ir.nodes import Memory
    from shoal.dsl.types import ValueType


class Placement(NamedTuple):
    """The offset, sizes and strides are atoms, or numbers once a launch has given them values."""

    name: str
    element: ValueType
    memories: tuple[Memory, ...]  # a buffer, or a shared array for each of the element's scalars
    unit: int  # in a buffer, the bytes in which offset and strides are counted
    offset: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
