"""Views with strides of your own."""

import sys

from shoal._public_paths import publish_all
from shoal.stdlib.numpy.manipulation import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]

publish_all(sys.modules[__name__], __name__)
