"""Makes `shoal.nn` importable. It is the same module as `shoal.stdlib.nn`."""

import sys
from typing import TYPE_CHECKING

import shoal.stdlib.nn as _module
from shoal._public_paths import publish_all

if TYPE_CHECKING:
    from shoal.stdlib.nn import *  # noqa: F403

publish_all(_module, __name__)
sys.modules[__name__] = _module
