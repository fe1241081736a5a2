"""Matrix multiplication (GEMM). K is the summed axis, and an operand is K-major if it is contiguous along K.

`api` takes the arguments, by NumPy's rules in `shapes`. `dispatch` picks a kernel, sized by `policies`: `tiled`
for large matrices, `skinny` for thin or tiny ones, or `cpu`. They all use `indexing`, and end with `epilogue`.

`implicit` is the product with a computed operand, for convolutions. `packed` multiplies bytes by `dot4`, and
`embedding` turns a complex product into a real one.
"""
