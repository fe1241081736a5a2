"""Makes `shoal.intrinsics` importable. It is the same module as `shoal.dsl.intrinsics`."""

import sys
from typing import TYPE_CHECKING

import shoal.dsl.intrinsics as _module
from shoal._public_paths import publish_all

if TYPE_CHECKING:
    from shoal.dsl.intrinsics import *  # noqa: F403

publish_all(_module, __name__)
sys.modules[__name__] = _module
