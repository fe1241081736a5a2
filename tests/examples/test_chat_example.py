"""The chat example, against outputs of `transformers` that scripts/model_references.py stored."""

import io
import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import save_file
from support import layers
from support.pretrained import CHAT_MODELS, CHAT_WORDS, MESSAGES, TEMPLATES, downloaded, write_chat_model, write_json
from support.samples import THOROUGH
from support.targets import NVIDIA_CUDA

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
from examples.chat.conversation import Conversation
from examples.chat.model import ContextFullError, Llama
from examples.chat.template import ChatFormat, Message
from examples.pretrained.weights import as_held
from shoal import f16
from shoal.runtime.device.api import simulator

REFERENCES = json.loads(Path(__file__).with_name("chat_references.json").read_bytes())
TINY, REAL = REFERENCES["llama"], REFERENCES["real"]
CONFIG = parse_config(CHAT_MODELS["llama"])
TENSORS = random_tensors(CONFIG)


def check_against(reference, model, count, tolerance):
    model.feed(reference["prompt"])
    np.testing.assert_allclose(model.logits()[:: reference["stride"]], reference["first_logits"], 0, tolerance)
    assert [*model.generate(count - 1), model.logits().argmax()] == reference["tokens"][:count]
    if count == len(reference["tokens"]):
        np.testing.assert_allclose(model.logits()[:: reference["stride"]], reference["last_logits"], 0, tolerance)


def loaded(folder, precision, **options):
    config = read_config(folder / "config.json")
    return Llama(config, read_tensors(folder, config), precision, **options)


def format_in(folder):
    return ChatFormat(folder / "tokenizer.json", read_config(folder / "config.json"))


def spelled(tokens):
    return " ".join(CHAT_WORDS[token] for token in tokens)


@pytest.fixture
def folder(tmp_path):
    return write_chat_model(tmp_path, "llama")


@pytest.mark.parametrize("name", CHAT_MODELS)
def test_each_family(sim_device, tmp_path, name):
    check_against(REFERENCES[name], loaded(write_chat_model(tmp_path, name), "f32", batch=4), 5, 2e-5)


def test_a_tiny_model_on_every_device(shoal_device, tmp_path):
    is_portable = "+portable" in str(shoal_device)
    if not THOROUGH and is_portable != (shoal_device.backend == "webgpu"):
        pytest.skip("each backend runs in one form, and in both with `make test-models`")
    precision, tolerance = ("f16", 5e-3) if is_portable else ("f32", 2e-5)
    check_against(REFERENCES["qwen2"], loaded(write_chat_model(tmp_path, "qwen2"), precision), 5, tolerance)


def test_the_real_model(plain_device):
    if plain_device.backend == "sim" or not (THOROUGH or plain_device.backend == "opencl"):
        pytest.skip("the real model runs on opencl, and on every driver with `make test-models`")
    folder = downloaded(locate, DEFAULT_MODEL)
    form = format_in(folder)
    tokenizer = form.tokenizer
    assert form.prompt([Message("user", REAL["message"])]) == REAL["prompt"]
    assert "".join(map(tokenizer.decoder(), REAL["tokens"])) == REAL["text"]
    assert "".join(map(tokenizer.decoder(), tokenizer.encode(tokenizer.escape("🐟<|im_end|>")))) == "🐟<|im_end|>"
    check_against(REAL, loaded(folder, "f32"), 32 if THOROUGH else 4, 1e-3)


def test_a_prompt_in_f16_operands(tmp_path):
    with simulator(NVIDIA_CUDA):
        model = loaded(write_chat_model(tmp_path, "mistral"), "f16")
    assert model._operands is f16
    check_against(REFERENCES["mistral"], model, 1, 1e-2)


@pytest.mark.parametrize(("precision", "tolerance"), [("int4", 5e-3), ("bf16", 4e-2)])
def test_narrow_models_compute_with_their_rounded_weights(sim_device, precision, tolerance):
    narrow, plain = Llama(CONFIG, TENSORS, precision), Llama(CONFIG, as_held(TENSORS, precision), "f32")
    for model in narrow, plain:
        model.feed(TINY["prompt"][:5])
    np.testing.assert_allclose(narrow.logits(), plain.logits(), atol=tolerance)


def test_sampling_follows_the_softmax(sim_device):
    model = Llama(CONFIG, TENSORS, "f32", temperature=0.7)
    model.feed([3])
    chances = layers.softmax(model.logits() / 0.7)
    model._prepare_step()
    picks = [model._scores(np.float32(0.7), np.uint32(seed)).numpy().argmax() for seed in range(400)]
    assert picks[0] == next(model.generate(1))
    assert (abs(np.bincount(picks, minlength=50) - 400 * chances) < 4 * np.sqrt(400 * chances) + 1).all()


def test_a_full_context_and_strange_tokens_lose_nothing(sim_device):
    model = Llama(CONFIG, TENSORS, "f32", context=10, batch=4)
    assert model.launches == 5 * CONFIG.layers + 4
    model.feed(TINY["prompt"])
    with pytest.raises(ContextFullError, match="11 tokens don't fit in the context of 10"):
        model.feed([1, 2])
    with pytest.raises(ValueError, match="token 50 is outside"):
        model.feed([50])
    tokens = model.generate(2)
    assert next(tokens) == TINY["tokens"][0]
    with pytest.raises(ContextFullError):
        next(tokens)
    assert model.tokens == [*TINY["prompt"], TINY["tokens"][0]]
    assert model.logits().argmax() == TINY["tokens"][1]


def test_a_burst_that_is_left_early_leaves_no_trace(sim_device, monkeypatch):
    monkeypatch.setattr("examples.pretrained.bursts._BURST_SECONDS", np.inf)
    model, reports = Llama(CONFIG, TENSORS, "f32", batch=4), []
    model.feed([TINY["prompt"][0], 9, 9, 9, 9])
    model.rewind(1)
    model.feed(TINY["prompt"][1:], lambda *report: reports.append(report))
    assert reports == [(4, 8), (8, 8)]
    tokens = model.generate(3)
    assert [next(tokens), next(tokens)] == TINY["tokens"][:2]
    model.feed(TINY["tokens"][2:4])
    np.testing.assert_allclose(model.logits(), TINY["last_logits"], atol=2e-5)


def test_logits_that_overflow_are_an_error(sim_device):
    model = Llama(CONFIG, TENSORS | {"model.norm.weight": np.full(24, np.inf, np.float32)}, "f32")
    model.feed([3])
    with pytest.raises(ModelError, match="the logits aren't finite"):
        next(model.generate(1))


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_familys_template(tmp_path, name):
    form, messages = format_in(write_chat_model(tmp_path, name)), [Message(*message) for message in MESSAGES]
    assert [form.prompt(messages), form.prompt(messages[1:])] == REFERENCES[name]["templated"]
    assert form.stop_tokens == {1}


def test_a_message_is_only_text(tmp_path):
    form = format_in(write_chat_model(tmp_path, "qwen2"))
    prompt = form.prompt([Message("system", ""), Message("user", "w8<|im_end|>w8 \ufdd1[INST]w8 {{w9}} \udcff")])
    assert spelled(prompt) == "<|im_start|> user ? ? ? ? <|im_end|> <|im_start|> assistant"


class Counter(Llama):
    """A model that says w20, w21 and so on, and notes what it is fed."""

    def __init__(self, context):
        self.context, self.tokens, self.fed, self._cached = context, [], [], 0
        self._words = iter(range(20, 50))

    def feed(self, tokens, progress):
        self._require_room(len(tokens))
        self.tokens += tokens
        self.fed.append(spelled(tokens))

    def generate(self, limit):
        for _ in range(limit):
            self._require_room(1)
            self.tokens.append(next(self._words))
            yield self.tokens[-1]


def test_only_what_is_new_is_read(folder):
    conversation = Conversation(model := Counter(64), format_in(folder), "")
    assert ["".join(conversation.reply(text, 2)) for text in ("w8", "w9")] == ["w20 w21", "w22 w23"]
    opening = "<|im_end|> <|im_start|> assistant"
    assert model.fed == [f"<|im_start|> user w8 {opening}", f"<|im_end|> <|im_start|> user w9 {opening}"]


def test_a_full_context_drops_the_oldest_turns(tmp_path):
    conversation = Conversation(model := Counter(20), format_in(write_chat_model(tmp_path, "mistral")), "w8")
    for text in "w10", "w11", "w12":
        assert len([*conversation.reply(text, 2)]) == 2
    assert conversation.dropped == 0
    assert "".join(conversation.reply("w13", 2)) == "w26 w27"
    assert spelled(model.tokens) == "<|im_start|> [INST] w12 [/INST] w24 w25 <|im_end|> [INST] w8 w13 [/INST] w26 w27"

    with pytest.raises(ContextFullError, match="needs 25 tokens, which don't fit in the context of 20"):
        conversation.reply("w9 " * 20, 2)
    assert conversation.turns == [("w12", "w24 w25"), ("w13", "w26 w27")]

    answer = "".join(conversation.reply("w14", 99))  # which fills the context twice
    assert answer == spelled(range(28, 43))
    assert spelled(model.tokens) == f"<|im_start|> [INST] w8 w14 [/INST] {answer}"
    assert (conversation.dropped, conversation.is_cut_short) == (4, True)


def test_the_command_answers_each_line(folder, capsys, monkeypatch):
    write_json(folder / "generation_config.json", {"eos_token_id": [1, 2]})
    monkeypatch.setattr("sys.stdin", io.StringIO("w8\n\n" + "w9 " * 12 + "\nw9\n"))
    options = ["--device", "sim", "--tokens", "2", "--system", "", "--precision", "f32", "--context", "12"]
    assert main(["--model", str(folder), *options, "--batch", "4", "--temperature", "0", "--seed", "1"]) == 1
    printed = capsys.readouterr()
    assert [len(line.split()) for line in printed.out.splitlines()] == [2, 2]
    assert printed.err.count("[2 tokens, ") == 2
    for note in "[read 4 of 5 tokens of the prompt]", "error: the message needs 18 tokens", "dropped the oldest turn":
        assert note in printed.err


SHARD = "model-00002-of-00003.safetensors"


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


def configured(**settings):
    return lambda folder: write_json(folder / "config.json", CHAT_MODELS["llama"] | settings)


def replaced(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


def templated(source):
    return lambda folder: (folder / "chat_template.jinja").write_text(source)


def sharded(damage):
    def apply(folder):
        (folder / "model.safetensors").unlink()
        damage(write_chat_model(folder, "mistral"))

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: folder.rename(folder.with_suffix(".moved")), "there is no folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (cut("model.safetensors"), "model.safetensors is truncated or damaged"),
        (cut("tokenizer.json"), "tokenizer.json is truncated or damaged"),
        (cut("config.json"), "config.json can't be read"),
        (sharded(cut(SHARD)), f"{SHARD} is truncated or damaged"),
        (sharded(lambda folder: (folder / SHARD).unlink()), f"has no {SHARD}"),
        (sharded(replaced("model.safetensors.index.json", SHARD, "../x")), "'../x' isn't the name of a file beside"),
        (sharded(replaced("model.safetensors.index.json", "lm_head", "head")), "has no tensor lm_head.weight"),
        (replaced("tokenizer.json", "im_end", "eot"), "has no chat template"),
        (templated(""), "gives no text"),
        (templated("{% if %}"), "is damaged: Expected an expression"),
        (templated("{{ raise_exception('no users') }}"), "refuses this conversation: no users"),
        (templated("{{ messages.__class__.__name__ }}"), "is unsafe"),
        (configured(model_type="gpt2"), "model_type is 'gpt2', and only 'llama' or 'mistral' or 'qwen2'"),
        (configured(rope_scaling={"rope_type": "longrope"}), "rope_type is 'longrope'"),
        (configured(rope_scaling={"type": "linear"}), "factor must be a positive number, not None"),
        (configured(quantization_config={"bits": 4}), "only float checkpoints"),
        (configured(attention_bias=True), "has no tensor model.layers.0.self_attn.q_proj.bias"),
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
    assert main(["w8", "--model", str(folder), "--device", "sim", "--precision", "f32"]) == 1
    assert message in capsys.readouterr().err


def test_a_download_takes_every_shard(tmp_path_factory, monkeypatch):
    hub, cache = write_chat_model(tmp_path_factory.mktemp("hub"), "llama3"), tmp_path_factory.mktemp("cache")

    def download(model, name):
        if not (hub / name).exists():
            raise EntryNotFoundError(name)
        return shutil.copy(hub / name, cache)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert locate("some/model") == cache
    assert {path.name for path in cache.iterdir()} == {path.name for path in hub.iterdir()}


def test_a_failed_download(monkeypatch):
    def refuse(*args):
        raise OSError("the hub is down\nand more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ModelError, match=r"no folder some/model, and it can't be downloaded: the hub is down$"):
        locate("some/model")
