"""For testing kernels: a pytest fixture, Hypothesis strategies, and checks of operators and of gradients.

Each name is imported on first use, so only the fixture needs pytest, and only the strategies need Hypothesis.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from shoal._public_paths import publish

if TYPE_CHECKING:
    from shoal.pytest_plugin import shoal_device
    from shoal.testing.gradients import check_gradients
    from shoal.testing.laws import check_operator
    from shoal.testing.strategies import arrays, dtypes, sizes, views

__all__ = ["arrays", "check_gradients", "check_operator", "dtypes", "shoal_device", "sizes", "views"]

_HOMES = {"check_gradients": "testing.gradients", "check_operator": "testing.laws", "shoal_device": "pytest_plugin"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(importlib.import_module(f"shoal.{_HOMES.get(name, 'testing.strategies')}"), name)
    publish(found, __name__, name)
    return found


def __dir__() -> list[str]:
    return list(__all__)
