"""The library of parallel algorithms, written in the kernel language. Each folder imports only those listed before it.

- `core/`: arrays' creation and assignment, operands, outputs, lazy views, and the table of array operations
- `collectives/`: what the threads of a subgroup or group compute together
- `group`, `subgroup`, `matrix`: the collectives that users' kernels can call
- `algorithms/`: whole-array algorithms, a folder for each
- `numpy/`, `nn/`, `random`, `view`: `shoal.numpy`, neural network layers, random numbers and lazy views
- `hash_grid`: the search for neighbouring points
- `autodiff/`: `grad` and its relatives, and the derivative rules of library calls

The public names are listed in `api/__init__.py`.
"""

__shoal_trusted__ = True  # see `dsl/trust.py`
