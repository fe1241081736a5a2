"""The device-wide algorithms, one in each folder."""
