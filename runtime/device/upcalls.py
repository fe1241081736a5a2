"""The seam through which devices and calls reach what is written in the layers above: kernels, and arrays.

`api/_upcalls.py` implements it, as it does the arrays' seam.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

# Runs the driver check of that name on a device, and says what went wrong, if anything did.
run_driver_check: Callable[[str, Device], str | None]

# Runs a library function, given its positional and named arguments, when some of those are other libraries' tensors.
call_with_tensors: Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
