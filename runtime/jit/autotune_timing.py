"""The autotuner's benchmark: times candidate launches against each other, and restores the arrays that they write."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.diagnostics import CompileError, UnsupportedError
from shoal.dsl.front.entry import Compiled
from shoal.runtime.array.transfers import copy_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import only_hooks
from shoal.runtime.device.profiling import profile
from shoal.runtime.jit.grids import RaggedLaunchError
from shoal.runtime.jit.kernels import Launch
from shoal.runtime.jit.specializations import KernelCache

_QUIET_SECONDS = 2.0
_MIN_ROUNDS, _MAX_ROUNDS = 3, 200
_SECONDS = {"gpu": 1.0, "cpu": 0.1, "software": 0.1, "sim": 0.0}  # a GPU takes about a second to reach its full clock
_PRUNING_RATIO = 4.0  # a candidate this many times slower than the best is timed no further


class BoundLaunch(NamedTuple):
    launch: Launch
    args: tuple[Any, ...]  # already bound

    def run(self) -> None:
        self.launch._specializations.search(self.launch._kernel._function, self.args, self.launch._grid)

    def compile(self) -> tuple[Compiled, Device]:
        """The front end's result, with its arrays still attached, and the device that it is for."""
        function, known = self.launch._kernel._function, self.launch._specializations
        fresh = KernelCache(function.__code__, known.cache.settings)
        return fresh.compile_for_arrays(function, self.args, known.rank, known.whole_groups)


def rank_candidates(name: str, candidates: list[BoundLaunch]) -> list[int]:
    """Their numbers, fastest first. Those that can't run come last; if none can, the first's error is raised."""
    progress = _Progress(name)
    best = [math.inf] * len(candidates)
    errors: list[Exception] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(only_hooks())  # these runs are no part of a recording or a profile
        stack.callback(progress.end)
        originals = stack.enter_context(_preserved())
        for number, candidate in enumerate(candidates):
            progress.show(f"compiling {number + 1} of {len(candidates)}")
            try:
                compiled, device = candidate.compile()
                originals.keep(compiled, device)
                best[number] = _seconds(candidate, originals)
            except (RaggedLaunchError, UnsupportedError, CompileError) as error:
                errors.append(error)
        if len(errors) == len(candidates):
            raise errors[0]
        deadline = time.perf_counter() + _SECONDS[device._target.kind]
        for done in range(_MAX_ROUNDS):
            limit = math.inf if done < _MIN_ROUNDS - 1 else _PRUNING_RATIO * min(best)
            alive = [number for number, seconds in enumerate(best) if seconds < math.inf and seconds <= limit]
            if len(alive) < 2 or (done >= _MIN_ROUNDS and time.perf_counter() > deadline):
                break
            for number in alive:  # in turn, so that a change of clock speed favours none
                progress.show(f"timing {number + 1} of {len(candidates)}, round {done + 1}")
                best[number] = min(best[number], _seconds(candidates[number], originals))
    return sorted(range(len(candidates)), key=best.__getitem__)


def _seconds(candidate: BoundLaunch, originals: _Originals) -> float:
    originals.restore()
    with profile() as times:
        candidate.run()
    return times.seconds


class _Originals:
    """Copies of whatever the candidates write to."""

    def __init__(self) -> None:
        self._restorers: dict[int, Callable[[], None]] = {}
        self.devices: set[Device] = set()

    def keep(self, compiled: Compiled, device: Device) -> None:
        if device not in self.devices:
            device.synchronize()  # what earlier launches reported is not the autotuner's to discard
            device._error_buffer.is_muted = True
            self.devices.add(device)
        self.restore()
        for array in (use.given for use in compiled.guards.arrays if use.written):
            owner = array if isinstance(array, np.ndarray) else array._storage
            if id(owner) not in self._restorers:
                self._restorers[id(owner)] = _restorer(owner)

    def restore(self) -> None:
        for restorer in self._restorers.values():
            restorer()


def _restorer(owner: Any) -> Callable[[], None]:
    if isinstance(owner, np.ndarray):
        kept = owner.copy()
        return lambda: np.copyto(owner, kept) if owner.flags.writeable else None
    spare = owner.device._allocate(owner.size)
    copy_words(owner, 0, spare, 0, owner.size)
    return lambda: copy_words(spare, 0, owner, 0, owner.size)


@contextlib.contextmanager
def _preserved() -> Iterator[_Originals]:
    originals = _Originals()
    try:
        yield originals
    finally:
        for device in originals.devices:
            device._error_buffer.is_muted = False
        originals.restore()


class _Progress:
    """A line on standard error, once tuning has taken a while."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._due = time.perf_counter() + _QUIET_SECONDS
        self._is_open = False

    def show(self, text: str) -> None:
        if (now := time.perf_counter()) >= self._due and sys.stderr:
            self._is_open = sys.stderr.isatty()
            self._due = now + (0.1 if self._is_open else _QUIET_SECONDS)
            line = f"shoal.autotune({self._name}): {text}"
            print(f"\r{line:<78}" if self._is_open else f"{line}\n", end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        if self._is_open:
            print(file=sys.stderr)
