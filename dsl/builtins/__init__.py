"""What kernels can call without source."""
