"""What the sorts, merges and searches share: argument `checks`, flat `columns` and tuning `policies`."""
