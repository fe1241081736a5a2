"""The public sorts (`api`), and the choice between the radix sort and the merge sort (`dispatch`)."""
