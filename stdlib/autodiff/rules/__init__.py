"""Rules: what runs in place of a library function while a gradient is taped.

Most functions need none, since their kernels are differentiated like anybody's. A rule is for a kernel that has no
derivative, such as a radix sort, or a slow one, such as a matrix product. It is called with the tape, the function that
it replaces, and that function's arguments.
"""
