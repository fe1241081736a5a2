"""Devices, and the state that the runtime keeps for each.

- `api`: `Device`, `device()` and the default device
- `discovery`: listing adapters, and parsing a spec such as "vulkan:1+portable"
- `installed_gpus`: the GPUs that the system has, and what to install for one that no driver reaches
- `vetting`: checking an untested driver when it is first opened
- `context`: an open driver, with its lock, memory pool and compiled programs
- `memory_pool`: the caching allocator, and `Storage`
- `deferral`: storages whose contents are computed only when they are needed
- `error_buffer`, `error_ownership`: reading back kernels' errors and printed lines, and whom to raise them to
- `hooks`, `scoped_settings`: intercepting commands for the length of a `with` block
- `profiling`: the hook that times each kernel
- `disk_cache`, with `source_stamp`: kernels, shaders and tuning records, kept between processes
- `upcalls`: the seam to the layers above, for vetting's kernels and for other libraries' tensors
- `pytorch`: graph breaks for `torch.compile`, and autograd's version counters
"""
