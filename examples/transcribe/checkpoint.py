"""The configuration, special tokens and tensors of a Whisper model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..pretrained.files import Settings, find_model
from ..pretrained.tensors import Shapes

DEFAULT_MODEL = "openai/whisper-tiny"
FRAMES_PER_POSITION = 2  # the encoder's stride, which is also the step from one timestamp token to the next
TASKS = ("transcribe", "translate")


@dataclass(frozen=True)
class Stack:
    """The sizes of the encoder or of the decoder."""

    layers: int
    heads: int
    intermediate: int
    positions: int


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    mel_bins: int
    encoder: Stack
    decoder: Stack
    is_tied: bool  # the embedding is the output layer too

    @property
    def frames(self) -> int:
        """In a window, which is what the model hears at once."""
        return self.encoder.positions * FRAMES_PER_POSITION

    def shapes(self) -> Shapes:
        """Every tensor that the model needs."""
        hidden = self.hidden
        weights = {"encoder.conv1": (hidden, self.mel_bins, 3), "encoder.conv2": (hidden, hidden, 3)}
        weights["decoder.embed_tokens"] = (self.vocabulary, hidden)
        for side, stack in ("encoder", self.encoder), ("decoder", self.decoder):
            in_layer = {"fc1": (stack.intermediate, hidden), "fc2": (hidden, stack.intermediate)}
            in_layer["final_layer_norm"] = (hidden,)
            for attention in ["self_attn"] if side == "encoder" else ["self_attn", "encoder_attn"]:
                in_layer |= {f"{attention}.{name}_proj": (hidden, hidden) for name in ("q", "k", "v", "out")}
                in_layer[f"{attention}_layer_norm"] = (hidden,)
            weights |= {f"{side}.embed_positions": (stack.positions, hidden), f"{side}.layer_norm": (hidden,)}
            for number in range(stack.layers):
                weights |= {f"{side}.layers.{number}.{name}": shape for name, shape in in_layer.items()}
        biased = [name for name in weights if "embed_" not in name and not name.endswith("k_proj")]
        shapes = {f"model.{name}.weight": shape for name, shape in weights.items()}
        shapes |= {f"model.{name}.bias": weights[name][:1] for name in biased}
        return shapes | ({} if self.is_tied else {"proj_out.weight": (self.vocabulary, hidden)})


@dataclass(frozen=True)
class SpecialTokens:
    start: int
    end: int  # the tokens before it are text
    no_timestamps: int  # the tokens after it are timestamps
    languages: Mapping[str, int]  # by code, such as "en". A model that knows only English has none.
    tasks: Mapping[str, int]
    language: int | None  # the one that the model is set to, if it isn't to detect it
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    first_timestamps: int  # how many of the timestamps may open a window's text


def locate(model: str) -> Path:
    """The folder of that name, or else the model of that name on the Hugging Face hub, downloaded once."""
    return find_model(model, read_config, ("generation_config.json", "tokenizer.json"), ())


def read_config(path: Path) -> Config:
    return parse_config(Settings.read(path))


def parse_config(settings: Settings) -> Config:
    if (kind := settings.get("model_type")) != "whisper":
        raise settings.error(f"model_type is {kind!r}, and only 'whisper' is supported")
    settings.choice("activation_function", ("gelu",))
    settings.choice("scale_embedding", (False,))
    if "quantization_config" in settings:
        raise settings.error("it has a quantization_config, and only float checkpoints are supported")
    hidden = settings.count("d_model")

    def stack(side: str, positions: str) -> Stack:
        names = f"{side}_layers", f"{side}_attention_heads", f"{side}_ffn_dim", positions
        sizes = Stack(*map(settings.count, names))
        if hidden % sizes.heads or hidden % 2:
            raise settings.error(f"d_model must be even, and a multiple of {side}_attention_heads")
        return sizes

    return Config(
        vocabulary=settings.count("vocab_size"),
        hidden=hidden,
        mel_bins=settings.count("num_mel_bins", 80),
        encoder=stack("encoder", "max_source_positions"),
        decoder=stack("decoder", "max_target_positions"),
        is_tied=bool(settings.get("tie_word_embeddings", True)),
    )


def parse_special_tokens(settings: Settings, vocabulary: int) -> SpecialTokens:
    """Reads generation_config.json."""

    def table(name: str) -> dict[str, int]:
        section = settings.section(name)
        return {key.strip("<|>"): section.token(key, vocabulary) for key in section.values}

    def listed(name: str) -> tuple[int, ...]:
        return tuple(token for token in settings.tokens(name) if 0 <= token < vocabulary)

    languages = table("lang_to_id") if settings.get("is_multilingual", True) else {}
    forced = settings.get("forced_decoder_ids")  # pairs of a position and a token
    preset = [token for token in languages.values() if isinstance(forced, list) and [1, token] in forced]
    return SpecialTokens(
        start=settings.token("decoder_start_token_id", vocabulary),
        end=settings.token("eos_token_id", vocabulary),
        no_timestamps=settings.token("no_timestamps_token_id", vocabulary),
        languages=languages,
        tasks=table("task_to_id") if languages else {},
        language=languages.get(str(settings.get("language")).strip("<|>"), preset[0] if preset else None),
        suppressed=listed("suppress_tokens"),
        suppressed_first=listed("begin_suppress_tokens"),
        first_timestamps=settings.count("max_initial_timestamp_index", vocabulary, low=0) + 1,
    )
