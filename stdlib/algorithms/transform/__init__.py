"""`transform`, and the kernel that writes any input's elements to an output."""
