"""Writes a source's elements to a sink."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id
from shoal.dsl.types import Const
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.tile_load import ceil_div, read_run, widest_run
from shoal.stdlib.core.element_ops import put, put_run
from shoal.stdlib.core.operands import Output, flat_sink
from shoal.stdlib.core.views import Input, flattened


@kernel
def write_elements(out: Any, source: Any, run: Const[int]) -> None:
    first = assume(global_id() * run, low=0, multiple_of=run)
    if run == 1 or run <= len(source) - first:
        put_run(out, first, read_run(source, first, run))
    else:
        for i in range(first, len(source)):
            put(out, i, source[i])


def assign(sink: Output, source: Input, device: Device) -> None:
    """Both have one size, and the sink is contiguous or has one axis. It may be the very array that is read."""
    sink, source = flat_sink(sink), flattened(source)
    # A CPU driver vectorises across threads, as long as they don't branch.
    run = 1 if device._target.kind == "cpu" else min(widest_run(source), widest_run(sink))
    write_elements[ceil_div(source.shape[0], run)](sink, source, run)
