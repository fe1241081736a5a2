"""Models of `transformers` on given weights, for the benchmarks and the tests' references."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from transformers import AutoConfig, PreTrainedModel

import shoal

from .tensors import Shapes, Tensors, stand_in_tensors
from .weights import as_held

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PRECISION = "f16" if DEVICE == "cuda" else "f32"  # the one in which it is timed
WHERE = "" if DEVICE == "cuda" else " on the CPU"


def stand_ins(shapes: Shapes, precision: str, spec: str) -> Tensors:
    """The stand-in weights, rounded as Shoal rounds them in that precision, on the device `spec`."""
    if not precision.startswith("int"):
        return stand_in_tensors(shapes, place=lambda pool: torch.from_numpy(pool).to(DEVICE))
    with shoal.device(spec):
        return as_held(stand_in_tensors(shapes), precision)


@torch.no_grad()
def in_transformers(kind: type, settings: Mapping[str, object], tensors: Tensors, precision: str) -> PreTrainedModel:
    """A model of that auto class. It is in `f32` if that is asked for, and otherwise in `PRECISION`."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length of the cache, which isn't decoding time
    torch.backends.cudnn.allow_tf32 = False
    dtype = torch.float32 if "f32" in (precision, PRECISION) else torch.float16
    with torch.device(DEVICE):
        model = kind.from_config(AutoConfig.for_model(**settings), dtype=dtype)
    for name, parameter in model.named_parameters():
        parameter.copy_(torch.as_tensor(tensors[name]))
    return model.eval()
