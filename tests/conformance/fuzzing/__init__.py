"""The differential fuzzer. `conformance.fuzz` makes long runs."""
