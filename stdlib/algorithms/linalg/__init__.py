"""Dense linear algebra on stacks of real or complex matrices: arrays with the axes (batch, rows, columns).

| Module | Method |
|---|---|
| `lu`, `cholesky` | Blocked right-looking factorisations, on the products and triangular solves of `blas` |
| `qr` | Householder reflections, applied in blocks |
| `jacobi` | `eigh` and the SVD, by Jacobi rotations in parallel order |
| `schur` | `eig`, by the shifted QR algorithm |

`workspace` has what they share. They work on column-major copies, and take sizes at run time, so that a few kernels
serve every shape.
"""
