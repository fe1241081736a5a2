"""Writes a source's elements to a sink."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id
from shoal.dsl.types import Const
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.tile_load import ceil_div, load_vector, max_vector_width
from shoal.stdlib.core.element_ops import put, put_vector
from shoal.stdlib.core.operands import Output, flat_output
from shoal.stdlib.core.views import Input, flattened


@kernel
def write_elements(out: Any, source: Any, run: Const[int]) -> None:
    first = assume(global_id() * run, low=0, multiple_of=run)
    if run == 1 or run <= len(source) - first:
        put_vector(out, first, load_vector(source, first, run))
    else:
        for i in range(first, len(source)):
            put(out, i, source[i])


def assign(sink: Output, source: Input, device: Device) -> None:
    """Both have one size, and the sink is contiguous or has one axis. It may be the very array that is read."""
    sink, source = flat_output(sink), flattened(source)
    # A CPU driver vectorises across threads, as long as they don't branch.
    run = 1 if device._target.kind == "cpu" else min(max_vector_width(source), max_vector_width(sink))
    write_elements[ceil_div(source.shape[0], run)](sink, source, run)
