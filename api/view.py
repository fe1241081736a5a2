"""Makes `shoal.view` importable. It is the same module as `shoal.stdlib.view`."""

import sys
from typing import TYPE_CHECKING

import shoal.stdlib.view as _module

if TYPE_CHECKING:
    from shoal.stdlib.view import *  # noqa: F403

sys.modules[__name__] = _module
