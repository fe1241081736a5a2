"""The fast Fourier transform of any length: Stockham's autosort algorithm, and Bluestein's for large prime factors.

`api` transforms one axis. `planning` splits a length into passes and stages, which `kernels` runs with `butterflies`.
"""
