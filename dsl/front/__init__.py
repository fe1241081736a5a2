"""The front end: evaluates a function's syntax tree, giving compile-time values or typed IR."""
