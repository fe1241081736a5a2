"""Every backend. A new one needs its folder, whose `backend.py` describes it, and an entry here."""

from shoal.backends.cuda.backend import CUDA
from shoal.backends.opencl.backend import OPENCL
from shoal.backends.sim.backend import SIM
from shoal.backends.vulkan.backend import VULKAN
from shoal.backends.webgpu.backend import WEBGPU

# Among equal devices, the earlier is preferred.
BACKENDS = {each.name: each for each in (VULKAN, OPENCL, WEBGPU, CUDA, SIM)}
BY_LANGUAGE = {each.language: each for each in BACKENDS.values()}
