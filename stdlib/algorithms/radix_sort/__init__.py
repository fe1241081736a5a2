"""Least-significant-digit radix sorts.

`dispatch` runs a pass for each digit, in one of three forms: `onesweep` (with `onesweep_tiles` and
`onesweep_look_back`) where there are subgroups, `upsweep_downsweep` on other GPUs, and `cpu`. The first two start from
the counts of `digit_histogram`.
"""
