"""The layers of neural networks, for inference. Names and arguments follow `torch.nn.functional`."""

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
