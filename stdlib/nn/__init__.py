"""The layers of neural networks. Names and arguments follow `torch.nn.functional`.

- Attention, convolution, linear layers and norms: an `_api` file checks the arguments, any `_dispatch` file plans the
  launch, and the `_kernels`, `_tiles` and `_cpu` files have the kernels. Those of linear layers are under `gemv_`.
- `activations`, `channel_norms`, `gathers`, `pooling`, `resampling`: the layers that are expressions or lazy views.
- `quantization` makes 8- and 4-bit weights, in the format of `quantized_layout`.
- Shared: `calls` (operands and results), `floats` (types and arithmetic), `windows` (sliding windows).
"""

from shoal.stdlib.nn.activations import gelu, relu, silu
from shoal.stdlib.nn.attention_api import attention, scaled_dot_product_attention
from shoal.stdlib.nn.channel_norms import batch_norm, group_norm
from shoal.stdlib.nn.convolution_api import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from shoal.stdlib.nn.gathers import embedding, pad
from shoal.stdlib.nn.linear_api import linear, linear_pairs
from shoal.stdlib.nn.norm_api import layer_norm, log_softmax, rms_norm, softmax
from shoal.stdlib.nn.pooling import avg_pool2d, max_pool2d
from shoal.stdlib.nn.quantization import Quantized, quantize
from shoal.stdlib.nn.resampling import interpolate

__all__ = [
    "Quantized",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "linear",
    "linear_pairs",
    "log_softmax",
    "max_pool2d",
    "pad",
    "quantize",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
]
