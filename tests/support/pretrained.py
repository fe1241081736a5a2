"""Tiny random checkpoints, saved as each family's are. scripts/model_references.py runs them in `transformers`."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from examples.chat import checkpoint as chat
from examples.pretrained.files import ModelError, Settings
from examples.pretrained.tensors import stand_in_tensors
from examples.transcribe import checkpoint as whisper

_SIZES = {
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
    "rope_theta": 50.0,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
_LLAMA3 = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_YARN = {"factor": 2.0, "original_max_position_embeddings": 32, "beta_fast": 2.0}
CHAT_MODELS = {
    "llama": _SIZES | {"model_type": "llama"},
    "llama3": _SIZES | {"model_type": "llama", "rope_scaling": {"rope_type": "llama3"} | _LLAMA3},
    "biased": _SIZES
    | {"model_type": "llama", "attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 20.0}},
    "mistral": _SIZES | {"model_type": "mistral", "sliding_window": 3},
    "qwen2": _SIZES
    | {"model_type": "qwen2", "tie_word_embeddings": True, "rope_scaling": {"type": "yarn"} | _YARN}
    | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
}
PROMPT = [3, 41, 7, 19, 30, 12, 8, 25, 42]

CHAT_SPECIAL = ["<|im_start|>", "<|im_end|>", "[INST]", "[/INST]"]
CHAT_WORDS = [*CHAT_SPECIAL, "?", "system", "user", "assistant", *(f"w{k}" for k in range(8, 50))]
# In the manner of each family's own.
TEMPLATES = {
    "llama3": """{{- bos_token }}
{%- for message in messages %}
    {%- if not message.content %}{% continue %}{% endif %}
[INST]{{ message['role'] }}[/INST]
    {% generation %}{{ message['content'] | trim }}{% endgeneration %}{{ eos_token }}
{%- endfor %}
{% if add_generation_prompt and strftime_now('%Y') and tools is none %}[INST]assistant[/INST]{% endif %}""",
    "mistral": """{{ bos_token }}{% set state = namespace(system='') %}
{% for message in messages %}
    {% if message.role == 'system' %}{% set state.system = message.content + ' ' %}
    {% elif message.role == 'user' %}[INST] {{ state.system if loop.last else '' }}{{ message.content }}[/INST]
    {% else %} {{ message.content + eos_token }}{% endif %}
{% endfor %}""",
    "qwen2": """{% if messages[0].role != 'system' %}<|im_start|>system {{ 9 | tojson }} w9<|im_end|>{% endif %}
{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant{% endif %}""",
}
MESSAGES = [("system", "w10"), ("user", "w11 w12"), ("assistant", " w13"), ("user", "w14")]

WHISPER = {
    "model_type": "whisper",
    "vocab_size": 50,
    "d_model": 16,
    "num_mel_bins": 8,
    "max_source_positions": 12,
    "max_target_positions": 14,
    "tie_word_embeddings": False,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 30),
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")},
}
WHISPER_GENERATION = {
    "eos_token_id": 30,
    "pad_token_id": 30,
    "decoder_start_token_id": 31,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": 32, "<|de|>": 33, "<|fr|>": 34},
    "task_to_id": {"translate": 35, "transcribe": 36},
    "no_timestamps_token_id": 37,
    "suppress_tokens": [1, 2, 31, 32, 33, 34, 35, 36],
    "begin_suppress_tokens": [5, 30],
    "max_initial_timestamp_index": 2,
    "max_length": 14,
}
WHISPER_SEEDS = (1, 2, 4)  # whose tokens end windows in every way
SPEECH = "Thank you very much. This is a good computer."


def write_json(path, values):
    path.write_text(json.dumps(values))


def write_tokenizer(folder, words, special):
    """One of whole words."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": words.index(token), "content": token} | flags for token in special],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {word: k for k, word in enumerate(words)}, "unk_token": "?"},
    }
    write_json(folder / "tokenizer.json", tokenizer)


def write_chat_model(folder, name):
    """`llama` is one `f32` file with no template. The others are `bf16` shards."""
    write_json(folder / "config.json", CHAT_MODELS[name])
    write_tokenizer(folder, CHAT_WORDS, CHAT_SPECIAL)
    tensors = chat.random_tensors(chat.parse_config(CHAT_MODELS[name]))
    if name == "llama":
        save_file(tensors, folder / "model.safetensors")
        return folder
    shards = {tensor: f"model-{k % 3 + 1:05}-of-00003.safetensors" for k, tensor in enumerate(tensors)}
    for shard in set(shards.values()):
        part = {tensor: data.astype(ml_dtypes.bfloat16) for tensor, data in tensors.items() if shards[tensor] == shard}
        save_file(part, folder / shard, {"format": "pt"})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": shards})
    settings = {"bos_token": "<|im_start|>", "eos_token": {"__type": "AddedToken", "content": "<|im_end|>"}}
    if name == "llama3":
        (folder / "chat_template.jinja").write_text(TEMPLATES[name])
    elif name == "mistral":
        settings["chat_template"] = [
            {"name": "tool_use", "template": ""},
            {"name": "default", "template": TEMPLATES[name]},
        ]
    elif name == "qwen2":
        settings["chat_template"] = TEMPLATES[name]
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def whisper_tensors(seed):
    """Its embeddings are enlarged, so that each token depends on the last."""
    tensors = stand_in_tensors(whisper.parse_config(Settings(WHISPER)).shapes(), seed)
    return {name: data * (8 if "decoder.embed" in name else 1) for name, data in tensors.items()}


def write_whisper(folder):
    write_json(folder / "config.json", WHISPER)
    write_json(folder / "generation_config.json", WHISPER_GENERATION)
    write_tokenizer(folder, ["?", *(f"w{k}" for k in range(1, 38))], ["w30", "w31"])
    save_file(whisper_tensors(WHISPER_SEEDS[0]), folder / "model.safetensors")
    return folder


def warble(count):
    """Samples of a tone that rises, swells and fades, with a little noise."""
    k = np.arange(count)
    tone = np.sin(k / 20 + k**2 / 9000) * np.sin(k / 900) ** 6
    return (tone / 2 + np.random.default_rng(0).standard_normal(count) / 1e5).astype(np.float32)


def downloaded(locate, model):
    """The model's folder. Only CI must be able to get it."""
    try:
        return locate(model)
    except ModelError as error:
        if os.environ.get("SHOAL_REQUIRE_BACKENDS") == "1":
            raise
        pytest.skip(str(error))
