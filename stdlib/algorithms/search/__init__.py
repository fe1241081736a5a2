"""`binary_search`, `unique_api`, and `top_k_api` with its `radix_select`."""
