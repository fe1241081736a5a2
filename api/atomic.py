"""Makes `shoal.atomic` importable. It is the same module as `shoal.dsl.builtins.atomic`."""

import sys
from typing import TYPE_CHECKING

import shoal.dsl.builtins.atomic as _module
from shoal._public_paths import publish_all

if TYPE_CHECKING:
    from shoal.dsl.builtins.atomic import *  # noqa: F403

publish_all(_module, __name__)
sys.modules[__name__] = _module
