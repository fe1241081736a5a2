"""Random arrays on the device: `default_rng`, and the older functions, which share one `RandomState`."""

import sys
from typing import Any

from numpy.random import MT19937, PCG64, SFC64, Philox, SeedSequence  # these serve as seeds

from shoal._public_paths import publish_all
from shoal.stdlib.numpy.random import Generator, RandomState, default_rng

__all__ = ["MT19937", "PCG64", "SFC64", "Generator", "Philox", "RandomState", "SeedSequence", "default_rng"]

publish_all(sys.modules[__name__], __name__)
_shared = RandomState()


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_shared, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in dir(_shared) if not name.startswith("_"))})
