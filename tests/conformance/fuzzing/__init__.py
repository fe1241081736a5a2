"""The differential fuzzer. `python tests/conformance/fuzz.py --help` describes long runs."""
