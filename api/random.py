"""Makes `shoal.random` importable. It is the same module as `shoal.stdlib.random`."""

import sys
from typing import TYPE_CHECKING

import shoal.stdlib.random as _module
from shoal._public_paths import publish_all

if TYPE_CHECKING:
    from shoal.stdlib.random import *  # noqa: F403

publish_all(_module, __name__)
sys.modules[__name__] = _module
