"""Makes `shoal.nn` importable. It is the same module as `shoal.stdlib.nn`."""

import sys
from typing import TYPE_CHECKING

import shoal.stdlib.nn as _module

if TYPE_CHECKING:
    from shoal.stdlib.nn import *  # noqa: F403

sys.modules[__name__] = _module
