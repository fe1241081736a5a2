"""Devices, arrays and launches. Internal: the public names are in `shoal`."""
