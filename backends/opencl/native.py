"""OpenCL's C interface, from the loader that pyopencl uses.

pyopencl finds and describes devices. The rest goes through cffi: pyopencl makes an event for every command, and its
objects call the driver from their destructors, which hangs a forked child.
"""

import sys
from collections.abc import Callable
from typing import Any

from shoal.dsl.diagnostics import DeviceError

INSTALL_HINT = (
    "Install your GPU's OpenCL driver, or one for the CPU (Debian and Ubuntu: apt install pocl-opencl-icd; conda: "
    "conda install -c conda-forge pocl)."
)

_DECLARATIONS = """
typedef void *handle;
typedef uint32_t uint;
typedef uint64_t flags;
int clGetDeviceInfo(handle, uint, size_t, void *, size_t *);
handle clCreateContext(intptr_t *, uint, handle *, void *, void *, int *);
handle clCreateCommandQueue(handle, handle, flags, int *);
handle clCreateBuffer(handle, flags, size_t, void *, int *);
int clReleaseMemObject(handle);
handle clCreateProgramWithSource(handle, uint, char **, size_t *, int *);
handle clCreateProgramWithBinary(handle, uint, handle *, size_t *, char **, int *, int *);
int clBuildProgram(handle, uint, handle *, const char *, void *, void *);
int clGetProgramInfo(handle, uint, size_t, void *, size_t *);
int clGetProgramBuildInfo(handle, handle, uint, size_t, void *, size_t *);
int clReleaseProgram(handle);
handle clCreateKernel(handle, const char *, int *);
int clReleaseKernel(handle);
int clSetKernelArg(handle, uint, size_t, const void *);
int clEnqueueNDRangeKernel(handle, handle, uint, size_t *, size_t *, size_t *, uint, handle *, handle *);
int clEnqueueReadBuffer(handle, handle, uint, size_t, size_t, void *, uint, handle *, handle *);
int clEnqueueWriteBuffer(handle, handle, uint, size_t, size_t, const void *, uint, handle *, handle *);
int clEnqueueCopyBuffer(handle, handle, handle, size_t, size_t, size_t, uint, handle *, handle *);
int clEnqueueFillBuffer(handle, handle, const void *, size_t, size_t, size_t, uint, handle *, handle *);
void *clEnqueueMapBuffer(handle, handle, uint, flags, size_t, size_t, uint, handle *, handle *, int *);
int clEnqueueUnmapMemObject(handle, handle, void *, uint, handle *, handle *);
int clEnqueueMarkerWithWaitList(handle, uint, handle *, handle *);
int clEnqueueBarrierWithWaitList(handle, uint, handle *, handle *);
int clFlush(handle);
int clFinish(handle);
int clWaitForEvents(uint, handle *);
int clGetEventInfo(handle, uint, size_t, void *, size_t *);
int clGetEventProfilingInfo(handle, uint, size_t, void *, size_t *);
int clReleaseEvent(handle);
"""

try:
    import cffi
    import pyopencl

    cl: Any = pyopencl
    ffi: Any = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    # Outside Windows, a library's handle also finds the symbols of those that it links to.
    lib: Any = ffi.dlopen("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
except (ImportError, OSError) as error:
    raise DeviceError(f"can't load pyopencl ({error}): pip install pyopencl. {INSTALL_HINT}") from None

NULL = ffi.NULL
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


def status_name(status: int) -> str:
    return str(cl.status_code.to_string(status, "error %d"))


def check(status: int, doing: str) -> None:
    if status:
        raise (MemoryError if status in _OUT_OF_MEMORY else DeviceError)(
            f"OpenCL failed to {doing}: {status_name(status)}"
        )


def create(function: Callable[..., Any], doing: str, *arguments: Any) -> Any:
    """Calls a function that returns its result, and gives its status through a last argument."""
    status = ffi.new("int *")
    made = function(*arguments, status)
    check(status[0], doing)
    return made


def query(function: Callable[..., int], *arguments: Any) -> bytes:
    """What a `clGet...Info` function gives, or nothing if it fails."""
    size = ffi.new("size_t *")
    if function(*arguments, 0, NULL, size) or not size[0]:
        return b""
    value = ffi.new("char[]", size[0])
    return b"" if function(*arguments, size[0], value, NULL) else bytes(ffi.buffer(value))
