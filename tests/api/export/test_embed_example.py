"""examples/embed beside the vectors of the model's own library, which scripts/embed_reference.py stored."""

import functools
import json
import random
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from embed.__main__ import main
from embed.bert import Bert
from embed.checkpoint import DEFAULT_MODEL, ONNX_MODEL, Embedder, ModelError, load_network, locate
from support.drivers import missing

import shoal

REFERENCE = json.loads(Path(__file__).with_name("embed_reference.json").read_text())
MIN_COSINE = {"f32": 0.9999, "int8": 0.99}
SENTENCES = ["Knead the dough and let it rise.", "<img src=x onerror=alert(1)> Trains leave hourly."]
_READY = "!document.getElementById('controls').disabled"
_ROWS = "[...document.getElementById('results').rows].slice(1).map(row => [...row.cells].map(c => c.textContent))"


@pytest.fixture(scope="module")
def model():
    try:
        shoal.device("webgpu")
        locate(DEFAULT_MODEL, "model.safetensors")
    except (ModelError, shoal.DeviceError) as error:
        missing(str(error))


@pytest.fixture(scope="module")
def embedder(model):
    @functools.cache
    def make(precision):
        with shoal.device("webgpu+portable"):  # as the export, so that they share their shaders
            return Embedder(precision=precision)

    return make


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    path = tmp_path_factory.mktemp("embed") / "sentences.txt"
    path.write_text("\n\n".join(SENTENCES))
    return str(path)


@pytest.fixture(scope="module")
def page(model, site, sentences):
    folder = site.new_folder()
    assert main(["export", str(folder), "--tokens", "16", "--device", "webgpu", "--sentences", sentences]) == 0
    assert (folder / "int8/weights.bin").stat().st_size < 0.3 * (folder / "f32/weights.bin").stat().st_size
    opened = site.browser.new_page()
    opened.set_default_timeout(300_000)
    opened.goto(f"{site.url}/{folder.name}/index.html?rounds=1")
    opened.wait_for_function(_READY, polling=100)
    return opened


@pytest.mark.parametrize("precision", MIN_COSINE)
def test_vectors_in_python(embedder, precision):
    vectors = embedder(precision).embed(REFERENCE["sentences"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert (vectors * REFERENCE["vectors"]).sum(axis=1).min() >= MIN_COSINE[precision]


def test_a_folder_with_either_kind_of_file(model, tmp_path):
    (tmp_path / "onnx").mkdir()
    for name in "config.json", "tokenizer.json":
        (tmp_path / name).symlink_to(locate(DEFAULT_MODEL, name))
    with pytest.raises(ModelError, match=r"no model\.safetensors, nor is there an onnx/model\.onnx"):
        Embedder(str(tmp_path))
    for source, name, kind in (ONNX_MODEL, "onnx/model.onnx", FunctionType), (DEFAULT_MODEL, "model.safetensors", Bert):
        (tmp_path / name).symlink_to(locate(source, name))
        with shoal.device("webgpu+portable"):
            assert isinstance(load_network(str(tmp_path), "f32"), kind)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer.json").write_text("{}")
    with shoal.device("webgpu+portable"), pytest.raises(ModelError, match=r"tokenizer\.json is truncated or damaged"):
        Embedder(str(tmp_path))


def test_searching_in_python(model, sentences, capsys):
    options = ["--precision", "int8", "--device", "webgpu+portable", "--sentences", sentences]
    assert main(["search", "railway timetable", *options]) == 0
    assert [line.split("  ")[1] for line in capsys.readouterr().out.splitlines()] == SENTENCES[::-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "x", "--model", "{}"], "has no config.json"),
        (["search", "x", "--sentences", "{}/index.html"], "has no sentences"),
        (["export", "{}"], "holds other files"),
        (["export", "{}/new", "--tokens", "300"], "from 3 to 256"),
        (["export", "{}/new", "--onnxruntime", "{}"], "name the dist folder"),
    ],
)
def test_bad_arguments(tmp_path, capsys, arguments, message):
    (tmp_path / "index.html").write_text("\n")
    assert main([*(argument.format(tmp_path) for argument in arguments), "--device", "sim"]) == 1
    assert message in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("index.html", "\n")]


def test_the_page_searches_and_benchmarks(page):
    assert [sentence for _, sentence in page.evaluate(_ROWS)] == SENTENCES
    page.fill("#query", "railway timetable")
    page.press("#query", "Enter")
    page.wait_for_function(_READY, polling=100)
    assert [sentence for _, sentence in page.evaluate(_ROWS)] == SENTENCES[::-1]
    page.click("#benchmark")
    page.wait_for_function(_READY, polling=100)
    rows = page.evaluate(_ROWS)
    assert [row[0] for row in rows] == ["Shoal f32", "Shoal int8"]
    for (_, median, _, cosine), least in zip(rows, MIN_COSINE.values(), strict=True):
        assert float(median) > 0 and float(cosine) >= least


@pytest.mark.parametrize("precision", MIN_COSINE)
def test_vectors_in_chromium(page, precision):
    script = """async ([precision, sentences]) => {
        const [{loadShoal}, {Tokenizer}] = [await import("./engines.js"), await import("./tokenizer.js")];
        const {vocabulary, tokens} = await (await fetch("sentences.json")).json();
        const [embed, tokenizer] = [await loadShoal(precision, tokens), new Tokenizer(vocabulary)];
        return Promise.all(sentences.map(async text => [...await embed(tokenizer.encode(text, tokens))]));
    }"""
    vectors = np.array(page.evaluate(script, [precision, REFERENCE["sentences"][:3]]))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert (vectors * REFERENCE["vectors"][:3]).sum(axis=1).min() >= MIN_COSINE[precision]


def test_the_pages_tokenizer_agrees_with_the_models(page, embedder):
    picker = random.Random(0)
    letters = [chr(code) for code in (*range(0x250), *range(0x391, 0x3CA), *range(0x2000, 0x2060))]
    parts = [
        "[SEP]",
        "[sep]",
        "unaffable",
        "ΟΔΟΣ",
        "東京",
        "한국어",
        "Привет",
        "😀",
        "e\u0301",
        "\ufeff",
        "\ufffd",
        " ",
        "##",
    ]
    texts = [*REFERENCE["sentences"], "a" * 100, "a" * 101, "word " * 300, "constructor __proto__"]
    texts += [f"a{letter}b" for letter in letters]
    texts += ["".join(picker.choice(picker.choice([letters, parts])) for _ in range(8)) for _ in range(300)]
    script = """async texts => {
        const {Tokenizer} = await import("./tokenizer.js");
        const tokenizer = new Tokenizer((await (await fetch("sentences.json")).json()).vocabulary);
        return JSON.stringify(JSON.parse(texts).map(text => tokenizer.encode(text, 256)));
    }"""
    found = json.loads(page.evaluate(script, json.dumps(texts)))
    assert [text for text, ids in zip(texts, found, strict=True) if ids != embedder("f32").tokenize(text)] == []
