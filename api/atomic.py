"""Makes `shoal.atomic` importable. It is the same module as `shoal.dsl.builtins.atomic`."""

import sys
from typing import TYPE_CHECKING

import shoal.dsl.builtins.atomic as _module

if TYPE_CHECKING:
    from shoal.dsl.builtins.atomic import *  # noqa: F403

sys.modules[__name__] = _module
