"""Prefix scans, and the stream compactions and keyed operations that are built on them."""
