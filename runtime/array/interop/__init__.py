"""Other libraries' arrays, coming in and going out.

- `foreign_arrays`: recognising them; `dataframe_columns`: those of pandas and Arrow
- `dlpack`: the protocol, and `Tensor`; `dlpack_import`, `dlpack_export`: from that to an `Array`, and back
- `external_memory`: the address ranges that a device shares with other libraries
"""
