"""The tiles of `shoal.matrix`: matrices whose elements are spread over the registers of a group's threads.

`layouts` says which thread holds which element. `registers` converts, broadcasts and reduces tiles, `transfers` loads
and stores them, and `products` multiplies them, by `fragments` on tensor cores. `checks` has the compile-time errors.
Shared memory holds a tile only for the moment of an exchange or a product, so a kernel needs the same small scratch
space however many tiles it has.
"""
