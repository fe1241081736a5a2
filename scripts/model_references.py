"""Writes tests/examples/*_references.json: what `transformers` computes in f32 on a CPU, for chat and transcribe.

It needs torch and transformers, which the tests don't. `make model-references` runs it. tests/examples/speech.flac is
`support.pretrained.SPEECH` as `espeak-ng -v en-us -s 150` says it.
"""

from __future__ import annotations

import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers
from support import pretrained

from examples.chat import checkpoint as chat
from examples.chat import peers
from examples.transcribe import checkpoint as whisper
from examples.transcribe.audio import read_audio
from examples.transcribe.peers import PeerWhisper
from examples.transcribe.spectrogram import SAMPLE_RATE

FOLDER = Path(__file__).parents[1] / "tests" / "examples"
MESSAGE = "Why do fish swim in shoals?"
STRIDE = 97  # between the real model's logits that are kept
MARGIN = 0.02  # the least by which a tiny model's best token must lead

Reference = dict[str, object]


def rounded(values: np.ndarray) -> list[float]:
    return values.astype(float).round(6).tolist()


def chat_outputs(folder: Path, prompt: list[int], count: int, stride: int) -> Reference:
    """The greedy tokens, and the logits that chose the first and the last of them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = list(islice(peers.eager_tokens(model, prompt), count))
    logits = np.array([peers.eager_logits(model, prompt + tokens[:made]) for made in range(count)])
    if stride == 1 and np.diff(np.sort(logits)[:, -2:]).min() < MARGIN:
        raise ValueError("two tokens nearly tie, and f16 could choose either: change the prompt")
    first, last = rounded(logits[[0, -1], ::stride])
    return {"prompt": prompt, "tokens": tokens, "stride": stride, "first_logits": first, "last_logits": last}


def templated(tokenizer: transformers.PreTrainedTokenizerBase, messages: list[tuple[str, str]]) -> list[int]:
    turns = [{"role": role, "content": content} for role, content in messages]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)


def tiny_chat(name: str) -> Reference:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pretrained.write_chat_model(Path(scratch), name)
        reference = chat_outputs(folder, pretrained.PROMPT, 5, 1)
        if name in pretrained.TEMPLATES:
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            reference["templated"] = [templated(tokenizer, pretrained.MESSAGES[first:]) for first in (0, 1)]
    return reference


def real_chat() -> Reference:
    folder = chat.locate(chat.DEFAULT_MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answer = chat_outputs(folder, templated(tokenizer, [("user", MESSAGE)]), 32, STRIDE)
    return {"revision": folder.name, "message": MESSAGE, "text": tokenizer.decode(answer["tokens"])} | answer


def tiny_whisper(seed: int) -> Reference:
    """A recording that is shorter than a window, and one of several windows."""
    peer = PeerWhisper(pretrained.WHISPER, pretrained.WHISPER_GENERATION, pretrained.whisper_tensors(seed), "f32")
    short, long, prompt = pretrained.warble(3000), pretrained.warble(11111), [31, 33, 35, 37]
    return {
        "prompt": prompt,
        "logits": rounded(peer.logits(short, prompt)),
        "short": peer.tokens(short, language="de", task="translate"),
        "long": peer.tokens(long, task="transcribe", return_timestamps=True),
    } | ({"spectrogram": rounded(peer.features(long)[0].numpy())} if seed == pretrained.WHISPER_SEEDS[0] else {})


def real_whisper() -> Reference:
    folder = whisper.locate(whisper.DEFAULT_MODEL)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    processor = transformers.WhisperProcessor.from_pretrained(whisper.DEFAULT_MODEL)
    samples = read_audio(FOLDER / "speech.flac", SAMPLE_RATE)
    tokens = model.generate(**processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt"))[0].tolist()
    return {"revision": folder.name, "tokens": tokens, "text": processor.decode(tokens)}


def write(name: str, references: Reference) -> None:
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    text = json.dumps({"made_by": f"scripts/model_references.py, {versions}"} | references)
    (FOLDER / f"{name}_references.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    write("chat", {name: tiny_chat(name) for name in pretrained.CHAT_MODELS} | {"real": real_chat()})
    write("transcribe", {str(seed): tiny_whisper(seed) for seed in pretrained.WHISPER_SEEDS} | {"real": real_whisper()})
