"""Stand-ins for other libraries' tensors, and the kernels that tests give them to."""

import numpy as np

from shoal import Array, f32, global_id, kernel


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = global_id()
    y[i] = a * x[i] + y[i]


@kernel
def write_then_read(written, read, seen):
    """Tells whether its first two arguments are one memory."""
    i = global_id()
    written[i] = 7
    seen[i] = read[i]


class Tensor:
    """Offers a NumPy array through DLPack alone."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **named):
        return self.data.__dlpack__(**named)

    def __dlpack_device__(self):
        return (1, 0)


class OldTensor(Tensor):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


def floats(count):
    return np.arange(count, dtype=np.float32)


def equal(found, wanted):
    np.testing.assert_array_equal(np.asarray(found), wanted)
