"""Checks of a device that ship with the package, for `shoal selftest` and for vetting a driver.

- `checks`: what a check is, and comparing a result with the right one.
- `driver_checks`: the short ones that an untested driver gets when it is first opened.
- `cases`, `edges`, `harness`: the conformance suite, of every operation on the values at which arithmetic goes wrong.
- `library_checks`: the library against NumPy.
- `suite`: the selection that `shoal selftest` runs.
"""
