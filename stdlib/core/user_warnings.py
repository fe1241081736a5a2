"""Warnings that point at the user's code."""

import sys
import warnings

from shoal.dsl.trust import is_trusted_module
from shoal.runtime.device.hooks import note_warning


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the line of the user's that called Shoal, however deep in the library this is."""
    note_warning()
    frame, level = sys._getframe(), 1
    while frame.f_back and is_trusted_module(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
