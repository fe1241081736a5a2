"""The kernels that write by index. They lie below `histogram` and `indexing`, which both use them."""
