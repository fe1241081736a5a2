"""The seam through which opening a device runs kernels, which are written in the layers above.

`api/_upcalls.py` implements it, as it does the arrays' seam.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

# Runs the driver check of that name on a device, and says what went wrong, if anything did.
run_driver_check: Callable[[str, Device], str | None]
