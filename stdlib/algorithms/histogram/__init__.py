"""Histograms and `bincount`."""
