"""Makes `shoal.matrix` importable. It is the same module as `shoal.stdlib.matrix`."""

import sys
from typing import TYPE_CHECKING

import shoal.stdlib.matrix as _module

if TYPE_CHECKING:
    from shoal.stdlib.matrix import *  # noqa: F403

sys.modules[__name__] = _module
