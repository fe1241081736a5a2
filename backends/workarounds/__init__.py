"""Work-arounds for faults of particular drivers: one pass in each file, named for the driver that has the fault.

A pass runs only where the target has its quirk, and `detection` says which targets those are. Most put a value behind
`opaque`, the optimisation barrier of `numerics/optimization_barrier.py`.
"""
