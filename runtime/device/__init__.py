"""Devices, and the state that the runtime keeps for each.

- `api`: `Device`, `device()` and the default device
- `discovery`: listing adapters, and parsing a spec such as "vulkan:1+portable"
- `context`: an open driver, with its lock, memory pool and compiled programs
- `memory_pool`: the caching allocator, and `Storage`
- `error_buffer`, `error_ownership`: reading back kernels' errors and printed lines, and whom to raise them to
- `hooks`, `scoped_settings`: intercepting commands for the length of a `with` block
- `disk_cache`: shaders and tuning records, kept between processes
- `pytorch`: graph breaks for `torch.compile`, and autograd's version counters
"""
