"""Waiting for a device promptly, and in a way that Ctrl-C can interrupt."""

from collections.abc import Callable
from time import perf_counter, sleep

_OVERSLEEP = 1 / 64  # of the time waited so far
_MAX_NAP = 0.005


def spin_seconds(kind: str) -> float:
    """How long to poll before sleeping. A device that runs on the CPU needs the core that polling would take."""
    return 0.01 if kind == "gpu" else 0.00005


def wait_until(is_done: Callable[[], object], spin: float, nap: Callable[[float], object] = sleep) -> None:
    """The APIs' own blocking waits ignore signals, and some take longer to wake than a small job takes to run."""
    start = perf_counter()
    while not is_done():
        if (waited := perf_counter() - start) > spin:
            nap(min(waited * _OVERSLEEP, _MAX_NAP))
