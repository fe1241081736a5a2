"""The chat example, against outputs of `transformers` that scripts/chat_references.py stored."""

import io
import json
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import layers
from support.samples import THOROUGH

from examples.chat.__main__ import main
from examples.chat.checkpoint import (
    DEFAULT_MODEL,
    ModelError,
    locate,
    parse_config,
    random_tensors,
    read_config,
    read_tensors,
)
from examples.chat.conversation import DEFAULT_SYSTEM, ChatFormat, Conversation
from examples.chat.layers import as_held
from examples.chat.model import ContextFullError, Llama

REFERENCES = json.loads(Path(__file__).with_name("chat_references.json").read_bytes())
TINY, REAL = REFERENCES["tiny"], REFERENCES["real"]
CONFIG = parse_config(TINY["settings"])
TENSORS = random_tensors(CONFIG)


def check_against(reference, model, count, tolerance):
    model.feed(reference["prompt"])
    np.testing.assert_allclose(model.logits()[:: reference["stride"]], reference["first_logits"], 0, tolerance)
    assert [*model.generate(count - 1), model.logits().argmax()] == reference["tokens"][:count]
    if count == len(reference["tokens"]):
        np.testing.assert_allclose(model.logits()[:: reference["stride"]], reference["last_logits"], 0, tolerance)


def test_a_tiny_model_on_every_device(shoal_device):
    precision, tolerance = ("f16", 5e-3) if "+portable" in str(shoal_device) else ("f32", 2e-5)
    model = Llama(CONFIG, TENSORS, precision)
    assert model.launches == 5 * CONFIG.layers + 4
    check_against(TINY, model, 5, tolerance)


def test_the_real_model(plain_device):
    if plain_device.backend == "sim" or not (THOROUGH or plain_device.backend == "opencl"):
        pytest.skip("the real model runs on opencl, and with SHOAL_TEST_THOROUGH=1 on every driver")
    try:
        folder = locate(DEFAULT_MODEL)
    except ModelError as error:
        if os.environ.get("SHOAL_REQUIRE_BACKENDS") == "1":
            raise
        pytest.skip(str(error))
    config = read_config(folder / "config.json")
    form = ChatFormat(folder / "tokenizer.json", config)
    prompt = form.turn("system", DEFAULT_SYSTEM) + form.turn("user", REAL["message"]) + form.opening("assistant")
    assert prompt == REAL["prompt"]
    assert "".join(filter(None, map(form.decoder(), REAL["tokens"]))) == REAL["text"]
    assert "".join(filter(None, map(form.decoder(), form.text("🐟<|im_end|>")))) == "🐟<|im_end|>"
    model = Llama(config, read_tensors(folder / "model.safetensors", config), "f32")
    check_against(REAL, model, 32 if THOROUGH else 4, 1e-3)


def test_quantised_models_compute_with_their_rounded_weights(sim_device):
    quantized, plain = Llama(CONFIG, TENSORS, "int4"), Llama(CONFIG, as_held(TENSORS, "int4"), "f32")
    for model in quantized, plain:
        model.feed(TINY["prompt"])
    np.testing.assert_allclose(quantized.logits(), plain.logits(), atol=5e-3)


def test_sampling_follows_the_softmax(sim_device):
    model = Llama(CONFIG, TENSORS, "f32", temperature=0.7)
    model.feed([3])
    chances = layers.softmax(model.logits() / 0.7)
    picks = [model._scores(np.float32(0.7), np.uint32(seed)).numpy().argmax() for seed in range(400)]
    assert picks[0] == next(model.generate(1))
    assert (abs(np.bincount(picks, minlength=50) - 400 * chances) < 4 * np.sqrt(400 * chances) + 1).all()


def test_a_full_context_and_strange_tokens_lose_nothing(sim_device):
    model = Llama(CONFIG, TENSORS, "f32", context=4)
    model.feed(TINY["prompt"])
    with pytest.raises(ContextFullError, match="5 tokens don't fit in the context of 4"):
        model.feed([1, 2])
    with pytest.raises(ValueError, match="token 50 is outside"):
        model.feed([50])
    tokens = model.generate(2)
    assert next(tokens) == TINY["tokens"][0]
    with pytest.raises(ContextFullError):
        next(tokens)
    assert model.tokens == [*TINY["prompt"], TINY["tokens"][0]]


def test_a_burst_that_is_left_early_leaves_no_trace(sim_device, monkeypatch):
    monkeypatch.setattr("examples.chat.model._BURST_SECONDS", np.inf)
    model = Llama(CONFIG, TENSORS, "f32")
    model.feed([9])
    model.reset()
    model.feed(TINY["prompt"])
    tokens = model.generate(3)
    assert [next(tokens), next(tokens)] == TINY["tokens"][:2]
    model.feed(TINY["tokens"][2:4])
    np.testing.assert_allclose(model.logits(), TINY["last_logits"], atol=2e-5)


@pytest.fixture
def folder(tmp_path):
    """The tiny model, with a tokenizer of whole words."""
    special = ["<|im_start|>", "<|im_end|>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    words = [*special, "?", "user", "assistant", *(f"w{k}" for k in range(5, 50))]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": k, "content": token} | flags for k, token in enumerate(special)],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {word: k for k, word in enumerate(words)}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "config.json").write_text(json.dumps(TINY["settings"]))
    save_file(TENSORS, tmp_path / "model.safetensors")
    return tmp_path


def test_turns_follow_each_other(folder):
    class Scripted:
        def __init__(self):
            self.sequence, self.script = [], iter([7, 8, 9, 1, 1])
            self.feed = self.sequence.extend

        def generate(self, limit):
            for _ in range(limit):
                self.sequence.append(next(self.script))
                yield self.sequence[-1]

    model = Scripted()
    conversation = Conversation(model, ChatFormat(folder / "tokenizer.json", CONFIG), "")
    assert ["".join(conversation.reply(text, 2)).split() for text in ("w5", "w6", "")] == [["w7", "w8"], ["w9"], []]
    assert model.sequence == [0, 3, 5, 1, 0, 4, 7, 8, 1, 0, 3, 6, 1, 0, 4, 9, 1, 0, 3, 1, 0, 4, 1]


def test_the_command_answers_each_line(folder, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("w5\n\nw6\n"))
    assert main(["--model", str(folder), "--device", "sim", "--tokens", "2", "--system", "", "--precision", "f32"]) == 0
    printed = capsys.readouterr()
    assert [len(line.split()) for line in printed.out.splitlines()] == [2, 2]
    assert printed.err.count("[2 tokens, ") == 2


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


def configured(**settings):
    return lambda folder: (folder / "config.json").write_text(json.dumps(TINY["settings"] | settings))


def replaced(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: folder.rename(folder.with_suffix(".moved")), "there is no folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (cut("model.safetensors"), "model.safetensors is truncated or damaged"),
        (cut("tokenizer.json"), "tokenizer.json is truncated or damaged"),
        (cut("config.json"), "config.json can't be read"),
        (replaced("tokenizer.json", "im_end", "eot"), "only the ChatML format"),
        (configured(model_type="gpt2"), "the model_type is 'gpt2', and only 'llama'"),
        (configured(rope_scaling={"rope_type": "llama3"}), "rope_type is 'llama3'"),
        (configured(attention_bias=True), "attention_bias is True"),
        (configured(hidden_size="wide"), "hidden_size must be a positive number"),
        (configured(num_key_value_heads=3), "must divide"),
        (configured(vocab_size=40), "has 50 tokens, but the model has only 40"),
        (configured(num_hidden_layers=3), "has no tensor model.layers.2."),
        (configured(intermediate_size=48), "has shape (40, 24), but config.json says (48, 24)"),
        (
            lambda folder: save_file({k: v.astype(np.int8) for k, v in TENSORS.items()}, folder / "model.safetensors"),
            "holds I8",
        ),
    ],
)
def test_bad_models(folder, capsys, damage, message):
    damage(folder)
    assert main(["w5", "--model", str(folder), "--device", "sim"]) == 1
    assert message in capsys.readouterr().err


def test_a_failed_download(monkeypatch):
    def refuse(*args):
        raise OSError("the hub is down\nand more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ModelError, match=r"no folder some/model, and it can't be downloaded: the hub is down$"):
        locate("some/model")
