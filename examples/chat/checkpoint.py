"""The configuration and tensors of a model of the Llama, Mistral or Qwen2 family."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..pretrained.files import ModelError, Settings, find_model
from ..pretrained.tensors import Shapes, Tensors, stand_in_tensors, stored_tensors
from .rotary import Rotary, parse_rotary

__all__ = [
    "DEFAULT_MODEL",
    "Config",
    "ModelError",
    "locate",
    "parse_config",
    "random_tensors",
    "read_config",
    "read_tensors",
]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What each family's config.json means by leaving a setting out.
_FAMILIES = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
}
QUERY, KEY, VALUE, OUTPUT = (f"self_attn.{letter}_proj" for letter in "qkvo")
GATE, UP, DOWN = (f"mlp.{word}_proj" for word in ("gate", "up", "down"))


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    key_heads: int
    features: int  # in each head
    eps: float
    rotary: Rotary
    windows: tuple[int | None, ...]  # for each layer with a sliding window: the keys that a query sees, with its own
    biased: tuple[str, ...]  # the projections that have a bias
    is_tied: bool  # the embedding is the output layer too

    @property
    def positions(self) -> int:
        return self.rotary.positions

    def shapes(self) -> Shapes:
        """Every tensor that the model needs."""
        wide, narrow = self.heads * self.features, self.key_heads * self.features
        weights = {
            "input_layernorm": (self.hidden,),
            QUERY: (wide, self.hidden),
            KEY: (narrow, self.hidden),
            VALUE: (narrow, self.hidden),
            OUTPUT: (self.hidden, wide),
            "post_attention_layernorm": (self.hidden,),
            GATE: (self.intermediate, self.hidden),
            UP: (self.intermediate, self.hidden),
            DOWN: (self.hidden, self.intermediate),
        }
        in_layer = {f"{name}.weight": shape for name, shape in weights.items()}
        in_layer |= {f"{name}.bias": weights[name][:1] for name in self.biased}
        shapes = {"model.embed_tokens.weight": (self.vocabulary, self.hidden), "model.norm.weight": (self.hidden,)}
        shapes |= {} if self.is_tied else {"lm_head.weight": (self.vocabulary, self.hidden)}
        shapes |= {f"model.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in in_layer.items()}
        return shapes


def locate(model: str) -> Path:
    """The folder of that name, or else the model of that name on the Hugging Face hub, downloaded once."""
    optional = ("tokenizer_config.json", "special_tokens_map.json", "generation_config.json", "chat_template.jinja")
    return find_model(model, read_config, ("tokenizer.json",), optional)


def read_config(path: Path) -> Config:
    return parse_config(Settings.read(path).values, str(path))


def parse_config(values: object, source: str = "the configuration") -> Config:
    given = Settings(values, source)
    if "model_type" not in given:
        raise given.error("there is no model_type")
    family = given.choice("model_type", [*_FAMILIES])
    settings = Settings(_FAMILIES[family] | given.values, source)
    settings.choice("hidden_act", ("silu",))
    settings.choice("rope_interleaved", (False,))
    if "quantization_config" in settings:
        raise settings.error("it has a quantization_config, and only float checkpoints are supported")
    hidden, heads, layers = map(settings.count, ("hidden_size", "num_attention_heads", "num_hidden_layers"))
    key_heads, features = settings.count("num_key_value_heads", heads), settings.count("head_dim", hidden // heads)
    if heads % key_heads or features % 2 or hidden % 2:
        raise settings.error(
            "num_key_value_heads must divide num_attention_heads, and hidden_size and head_dim be even"
        )
    return Config(
        vocabulary=settings.count("vocab_size"),
        hidden=hidden,
        intermediate=settings.count("intermediate_size"),
        layers=layers,
        heads=heads,
        key_heads=key_heads,
        features=features,
        eps=settings.number("rms_norm_eps", 1e-6),
        rotary=parse_rotary(settings, features, settings.count("max_position_embeddings")),
        windows=_windows(settings, family, layers),
        biased=_biased(settings, family),
        is_tied=bool(settings.get("tie_word_embeddings")),
    )


def _windows(settings: Settings, family: str, layers: int) -> tuple[int | None, ...]:
    has_window = family == "mistral" or (family == "qwen2" and settings.get("use_sliding_window"))
    if not has_window or "sliding_window" not in settings:
        return (None,) * layers
    first = 0 if family == "mistral" else settings.count("max_window_layers", 28, low=0)
    known = ["full_attention", "sliding_attention"]
    kinds = settings.get("layer_types", [known[n >= first] for n in range(layers)])
    if not isinstance(kinds, list) or len(kinds) != layers or any(kind not in known for kind in kinds):
        raise settings.error(f"layer_types must give {' or '.join(known)} for each of the {layers} layers")
    return tuple(settings.count("sliding_window") if kind == "sliding_attention" else None for kind in kinds)


def _biased(settings: Settings, family: str) -> tuple[str, ...]:
    if family != "llama":
        return (QUERY, KEY, VALUE) if family == "qwen2" else ()
    attention = (QUERY, KEY, VALUE, OUTPUT) if settings.get("attention_bias") else ()
    return attention + ((GATE, UP, DOWN) if settings.get("mlp_bias") else ())


def read_tensors(path: Path, config: Config) -> Tensors:
    """The tensors in a safetensors file or a model's folder. Each is read when it is looked up."""
    return stored_tensors(path, config.shapes())


def random_tensors(config: Config, seed: int = 0) -> Tensors:
    return dict(stand_in_tensors(config.shapes(), seed))
