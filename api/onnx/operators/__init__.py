"""ONNX's operators, one family to a module. `registry` says how one is written, and `windows` is shared.

An operator that is missing here, and that ONNX defines as a function of others, runs as that function.
"""

from shoal.onnx.operators import (  # noqa: F401 (they register their operators)
    activations,
    arithmetic,
    attention,
    control_flow,
    convolution,
    creation,
    detection,
    indexing,
    integer_products,
    normalization,
    pooling,
    products,
    quantization,
    quantized_contrib,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signal,
)
from shoal.onnx.operators.registry import find_operator

__all__ = ["find_operator"]
