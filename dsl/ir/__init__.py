"""The intermediate representation: scalar three-address statements under structured control flow.

- Definitions: `nodes`, `operations` (with `numpy_semantics`), `matrices` (tensor cores), `placements` (debug info).
- Writing: `builder`, with `simplify` and `value_ranges`. Reading: `walk`. Checking: `verify`, with `signatures`.
- As text: `printer`, and `parser` with `grammar.lark` and `tokens`.
"""
