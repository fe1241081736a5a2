"""Writes tests/examples/chat_references.json: what `transformers` computes in f32 on a CPU, for the chat example.

It needs torch and transformers, which the tests don't. Run it from the root as `python -m scripts.chat_references`.
"""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers

from examples.chat import peers
from examples.chat.checkpoint import DEFAULT_MODEL, locate, parse_config, random_tensors

TINY = {
    "model_type": "llama",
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
}
MESSAGE = "Why do fish swim in shoals?"
STRIDE = 97  # between the real model's logits that are kept


def outputs(model: Any, prompt: list[int], count: int, stride: int) -> dict[str, Any]:
    """The greedy tokens, and the logits that chose the first and the last of them."""
    tokens = list(islice(peers.eager_tokens(model, prompt), count))
    logits = peers.eager_logits(model, prompt + tokens[:-1])[[len(prompt) - 1, -1], ::stride]
    first, last = logits.astype(float).round(6).tolist()
    return {"prompt": prompt, "tokens": tokens, "stride": stride, "first_logits": first, "last_logits": last}


def main() -> None:
    folder = locate(DEFAULT_MODEL)
    real = transformers.AutoModelForCausalLM.from_pretrained(folder).to(torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    turns = [{"role": "user", "content": MESSAGE}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
    answer = outputs(real, prompt, 32, STRIDE)
    tiny = peers.in_transformers(TINY, random_tensors(parse_config(TINY)), "cpu")
    references = {
        "made_by": f"scripts/chat_references.py, torch {torch.__version__}, transformers {transformers.__version__}",
        "tiny": {"settings": TINY} | outputs(tiny, [3, 41, 7], 5, 1),
        "real": {"revision": folder.name, "message": MESSAGE, "text": tokenizer.decode(answer["tokens"])} | answer,
    }
    path = Path(__file__).parents[1] / "tests" / "examples" / "chat_references.json"
    path.write_text(json.dumps(references) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
