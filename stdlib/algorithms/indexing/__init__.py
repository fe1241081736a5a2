"""Moving elements by index.

`gather_api`, `scatter_api`, `where_api`, `repeat_api` and `random_permutation` are the public functions, which mostly
copy a lazy view such as those of `axis_views` and `padded`. `advanced_indexing` is an index with arrays or masks in it.
"""
