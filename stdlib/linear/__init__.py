"""Products of matrices: the layers under `matrix`, and `matmul` on top of them."""
