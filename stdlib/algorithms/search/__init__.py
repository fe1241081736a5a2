"""Binary search, `top_k` and `unique`."""
