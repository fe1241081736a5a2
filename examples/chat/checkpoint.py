"""Finding a Llama-style model, and reading its configuration and weights."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
_STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# Settings that change the arithmetic, and the only values that are implemented. The first is also the default.
_SUPPORTED = {
    "hidden_act": ("silu",),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "rope_interleaved": (False,),
    "rope_type": ("default",),
    "partial_rotary_factor": (1,),
    "quantization_config": (None,),
}

Tensors = dict[str, Any]


class ModelError(Exception):
    """A model is missing, damaged or of a kind that this example doesn't run."""


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    key_heads: int
    features: int  # in each head
    positions: int
    eps: float
    theta: float
    is_tied: bool  # the embedding is the output layer too

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that the model needs."""
        wide, narrow = self.heads * self.features, self.key_heads * self.features
        in_layer = {
            "input_layernorm": (self.hidden,),
            "self_attn.q_proj": (wide, self.hidden),
            "self_attn.k_proj": (narrow, self.hidden),
            "self_attn.v_proj": (narrow, self.hidden),
            "self_attn.o_proj": (self.hidden, wide),
            "post_attention_layernorm": (self.hidden,),
            "mlp.gate_proj": (self.intermediate, self.hidden),
            "mlp.up_proj": (self.intermediate, self.hidden),
            "mlp.down_proj": (self.hidden, self.intermediate),
        }
        shapes = {"model.embed_tokens": (self.vocabulary, self.hidden), "model.norm": (self.hidden,)}
        shapes |= {} if self.is_tied else {"lm_head": (self.vocabulary, self.hidden)}
        shapes |= {f"model.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in in_layer.items()}
        return {f"{name}.weight": shape for name, shape in shapes.items()}


def locate(model: str) -> Path:
    """The folder of that name, or else the model of that name on the Hugging Face hub, downloaded once."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or folder.parent.is_dir():
            raise ModelError(f"there is no folder {model}")
        folder = _download(model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise ModelError(f"{model} has no {' or '.join(missing)}; a model needs {', '.join(FILES)}")
    return folder


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        read_config(config := Path(hf_hub_download(model, FILES[0])))  # refuses a model before fetching its weights
        for name in FILES[1:]:
            hf_hub_download(model, name)
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises those of whichever HTTP library it uses
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"there is no folder {model}, and it can't be downloaded: {reason}") from None
    return config.parent


def read_config(path: Path) -> Config:
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} can't be read: {error}") from None
    try:
        return parse_config(settings)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def parse_config(settings: Any) -> Config:
    if (kind := settings.get("model_type") if isinstance(settings, dict) else None) != "llama":
        raise ModelError(f"the model_type is {kind!r}, and only 'llama' is supported")
    rotary = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if not isinstance(rotary, dict):
        raise ModelError(f"the rotary embedding's settings are {rotary!r}, not an object")
    settings = settings | rotary | ({"rope_type": rotary["type"]} if "type" in rotary else {})
    for name, allowed in _SUPPORTED.items():
        if settings.get(name, allowed[0]) not in allowed:
            raise ModelError(f"{name} is {settings[name]!r}, and only {allowed[0]!r} is supported")

    def positive(name: str, default: float | None = None, kinds: tuple[type, ...] = (int,)) -> Any:
        value = default if settings.get(name) is None else settings[name]
        if type(value) not in kinds or not value > 0:
            raise ModelError(f"{name} must be a positive number, not {value!r}")
        return value

    hidden, heads = positive("hidden_size"), positive("num_attention_heads")
    config = Config(
        vocabulary=positive("vocab_size"),
        hidden=hidden,
        intermediate=positive("intermediate_size"),
        layers=positive("num_hidden_layers"),
        heads=heads,
        key_heads=positive("num_key_value_heads", heads),
        features=positive("head_dim", hidden // heads),
        positions=positive("max_position_embeddings", 2048),
        eps=positive("rms_norm_eps", 1e-6, (int, float)),
        theta=positive("rope_theta", 10000, (int, float)),
        is_tied=bool(settings.get("tie_word_embeddings")),
    )
    if heads % config.key_heads or config.features % 2 or hidden % 2:
        raise ModelError("num_key_value_heads must divide num_attention_heads, and hidden_size and head_dim be even")
    return config


def read_tensors(path: Path, config: Config) -> Tensors:
    """The tensors that the model needs, as `f32` or `f16`."""
    from safetensors import SafetensorError, deserialize

    try:
        stored = dict(deserialize(path.read_bytes()))  # its NumPy interface has no bfloat16
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is truncated or damaged ({error}): delete it and download it again") from None
    tensors = {}
    for name, shape in config.shapes().items():
        if (entry := stored.pop(name, None)) is None:
            raise ModelError(f"{path} has no tensor {name}")
        if tuple(entry["shape"]) != shape:
            raise ModelError(f"{name} in {path} has shape {tuple(entry['shape'])}, but config.json says {shape}")
        if entry["dtype"] not in _STORED_TYPES:
            raise ModelError(f"{name} in {path} holds {entry['dtype']}; {', '.join(_STORED_TYPES)} are supported")
        data = np.frombuffer(entry["data"], _STORED_TYPES[entry["dtype"]]).reshape(shape)
        tensors[name] = np.left_shift(data, 16, dtype=np.uint32).view(np.float32) if entry["dtype"] == "BF16" else data
    return tensors


def random_tensors(config: Config, seed: int = 0) -> Tensors:
    """Stand-in weights, which `f16` holds exactly. They are sized so that every layer matters to the result."""
    bits, tensors = np.random.SFC64(seed), {}
    for name, shape in config.shapes().items():
        count = int(np.prod(shape))
        steps = bits.random_raw(count // 8 + 1).view(np.int8)[:count].reshape(shape).astype(np.float32) + 0.5
        size = 2.0 ** -round(np.log2(shape[-1]) / 2 + 6)
        tensors[name] = steps * size if len(shape) == 2 else 1 + steps / 512
    return tensors
