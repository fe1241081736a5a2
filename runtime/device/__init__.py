"""Devices: discovery, the context, the memory pool, the error buffer, command hooks and the disk cache."""
