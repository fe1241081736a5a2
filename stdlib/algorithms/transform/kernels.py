"""Writes an input's elements to an output: the kernel behind every map, fill and copy of a lazy view."""

from __future__ import annotations

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id
from shoal.dsl.types import Const
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.tile_load import load_vector, max_vector_width
from shoal.stdlib.core.element_ops import put, put_vector
from shoal.stdlib.core.hints import (
    Readable,
    T,
    Writables,
)
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import Output, flat_output
from shoal.stdlib.core.views import Input, flattened


@kernel
def write_elements(out: Writables, source: Readable[T], vector_width: Const[int]) -> None:
    first = assume(global_id() * vector_width, low=0, multiple_of=vector_width)
    if vector_width == 1 or vector_width <= len(source) - first:
        put_vector(out, first, load_vector(source, first, vector_width))
    else:
        for i in range(first, len(source)):
            put(out, i, source[i])


def write_output(output: Output, source: Input, device: Device) -> None:
    """Both have one size, and the output is contiguous or has one axis. It may be the very array that is read."""
    output, source = flat_output(output), flattened(source)
    # A CPU driver vectorises across threads, as long as they don't branch.
    vector_width = 1 if device._target.kind == "cpu" else min(max_vector_width(source), max_vector_width(output))
    write_elements[ceil_div(source.shape[0], vector_width)](output, source, vector_width)
