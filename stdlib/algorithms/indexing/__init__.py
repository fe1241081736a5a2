"""Moving elements by index: gather, scatter, `where`, `repeat`, permutations and advanced indexing."""
