"""Scans, and the selections and keyed operations that are scans underneath."""
