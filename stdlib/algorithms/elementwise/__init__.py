"""Creating arrays, assigning to them, their operators and ufuncs, and `@elementwise`."""
