"""Histograms and `bincount`.

`api` places the edges, with the help of `estimators`. `dispatch` turns them into one of the rules in `binning`, and
`kernels` counts by that rule.
"""
