"""Shadow memory: who last touched each cell of one memory in one way."""

import numpy as np

from shoal.backends.sim.clock import Clock
from shoal.dsl.ir.numpy_semantics import Values

_MAX_PENDING = 1 << 18  # cells


class ShadowMemory:
    """Of accesses that may be concurrent with each other, two for each cell are enough to keep.

    They are the latest, and the one furthest from it that isn't ordered before it. Whatever is ordered after both is
    ordered after all. They are recorded lazily, when a check asks, and by then a barrier has made most irrelevant.
    """

    def __init__(self, clock: Clock, cells: int, is_shared: bool) -> None:
        self._clock = clock
        self._cells = cells
        self._is_shared = is_shared
        self._latest: Values | None = None
        self._furthest: Values | None = None
        self._newest = 0
        self._pending: list[tuple[Values, Values, int]] = []
        self._pending_cells = 0

    @property
    def _horizon(self) -> int:
        return self._clock.shared_horizon if self._is_shared else self._clock.buffer_horizon

    def conflict(self, cells: Values, codes: Values) -> tuple[int, int] | None:
        """The first position in `cells` with an access that isn't ordered before that thread's, and its stamp."""
        horizon = self._horizon
        if self._newest < horizon:
            return None
        self.flush_pending()
        for shadow in (self._latest, self._furthest):
            if shadow is not None:
                stamps = shadow[cells]
                if (apart := self._clock.distances(stamps, codes, horizon)) is not None:
                    position = int((apart != 0).argmax())
                    return position, int(stamps[position])
        return None

    def add_exclusive(self, cells: Values, codes: Values, time: int) -> tuple[int, int] | None:
        """Notes accesses that are ordered after all earlier ones. Gives a conflict among them, as `conflict` does."""
        self._newest = time
        stamps = codes + time
        kept = self._overwrite(cells, stamps)
        if not np.count_nonzero(lost := kept != stamps):
            return None
        first = int(lost.argmax())
        return int((cells == cells[first]).nonzero()[0][1]), int(stamps[first])

    def add(self, cells: Values, codes: Values, time: int) -> None:
        self._newest = time
        self._pending.append((cells, codes, time))
        self._pending_cells += len(cells) + 64
        if self._pending_cells > _MAX_PENDING:
            self.flush_pending()

    def flush_pending(self) -> None:
        if self._pending:
            horizon = self._horizon
            for cells, codes, time in self._pending:
                if time >= horizon:
                    self._record(cells, codes, time, horizon)
            self._pending, self._pending_cells = [], 0

    def _overwrite(self, cells: Values, stamps: Values) -> Values:
        if self._latest is None:
            self._latest = np.zeros(self._cells, np.int64)
        self._latest[cells] = stamps
        return self._latest[cells]

    def _record(self, cells: Values, codes: Values, time: int, horizon: int) -> None:
        displaced = None if self._latest is None else self._latest[cells]
        stamps = codes + time
        kept = self._overwrite(cells, stamps)
        if np.count_nonzero(kept != stamps):
            codes = Clock.codes_of(kept)
            self._update_furthest(cells, stamps, codes, kept ^ stamps, horizon)
        if displaced is not None and (apart := self._clock.distances(displaced, codes, horizon)) is not None:
            self._update_furthest(cells, displaced, codes, apart, horizon)

    def _update_furthest(self, cells: Values, stamps: Values, codes: Values, apart: Values, horizon: int) -> None:
        """Keeps `stamps` where they are further than the present ones from the threads in `codes`."""
        if self._furthest is None:
            self._furthest = np.zeros(self._cells, np.int64)
        present = self._clock.distances(self._furthest[cells], codes, horizon)
        # Backwards, so that of several lanes the lowest stays: it is the furthest from the highest.
        further = (apart > (0 if present is None else present)).nonzero()[0][::-1].copy()
        self._furthest[cells[further]] = stamps[further]
