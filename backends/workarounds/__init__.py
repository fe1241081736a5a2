"""Work-arounds for faults of particular drivers, one in each file, and the detection of those drivers."""
