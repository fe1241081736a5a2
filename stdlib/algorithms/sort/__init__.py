"""The public sorts, and the choice between the radix sort and the merge sort."""
