"""What `build.py` gives. It stands apart so that a process can load one from disk without importing the passes."""

from collections.abc import Sequence
from dataclasses import dataclass

from shoal.backends.error_records import Reports
from shoal.backends.interface import Groups, Shader
from shoal.backends.lower.dispatch import DispatchGrid
from shoal.dsl.ir.nodes import Memory, Var


@dataclass(frozen=True, eq=False)
class Build:
    """A shader, and what the host needs to launch it."""

    shader: Shader
    params: tuple[Var, ...]  # the front end's that are used, and lowering's; packed as `param_offsets` says
    buffers: tuple[Memory, ...]  # the front end's to bind, in order; the report buffer follows, if there are `reports`
    reports: Reports | None
    _grid: DispatchGrid
    _zeros: tuple[Var, ...]  # parameters that are always 0, though no driver can know it

    def dispatches(self, shape: Sequence[int]) -> list[tuple[Groups, dict[Var, int]]]:
        """What covers a launch of `shape` threads, in order, each with the values of lowering's parameters."""
        dispatches = self._grid.dispatches(shape)
        for _, values in dispatches:
            values.update(dict.fromkeys(self._zeros, 0))
        return dispatches
