"""The layers of neural networks, for inference. Names and arguments follow `torch.nn.functional`.

Each `_api` file checks a layer's arguments, for the kernels in `attention_kernels`, `norm_kernels` and `gemv_kernels`.
`quantization` makes 8- and 4-bit weights, in the format of `quantized_layout`.
"""

from shoal.stdlib.nn.activations import gelu
from shoal.stdlib.nn.attention_api import attention
from shoal.stdlib.nn.linear_api import linear, linear_pairs
from shoal.stdlib.nn.norm_api import layer_norm, rms_norm, softmax
from shoal.stdlib.nn.quantization import Quantized, quantize

__all__ = [
    "Quantized",
    "attention",
    "gelu",
    "layer_norm",
    "linear",
    "linear_pairs",
    "quantize",
    "rms_norm",
    "softmax",
]
