"""Devices, arrays and launches. Internal: the public names are in `shoal`."""

__shoal_trusted__ = True  # see `dsl/trust.py`
