"""Other libraries' arrays, coming in and going out.

- `foreign_arrays`: recognising them; `dataframe_columns`: those of pandas and Arrow
- `dlpack`: the protocol, and `Tensor`; `dlpack_import`, `dlpack_export`: from that to an `Array`, and back
- `cuda_views`, `streams`, `producers`: running in place on CUDA tensors, on their libraries' streams
- `external_memory`: the address ranges that a device shares with other libraries
"""
