"""WGSL, run through wgpu."""
