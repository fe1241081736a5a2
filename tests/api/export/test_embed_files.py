"""The files that examples/embed reads and writes, with a small stand-in for its model."""

import json

import numpy as np
import pytest
from embed import site
from embed.__main__ import read_sentences

import shoal


class Embedder:
    def __init__(self, model, precision):
        self.vocabulary = {"a": 0}

    def encoder(self, ids, lengths):
        return ids + lengths

    def embed(self, sentences):
        return np.ones((len(sentences), 2))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "Embedder", Embedder)
    with shoal.device("sim+portable"):
        yield lambda *sentences: site.write_site(tmp_path, "small", sentences, 4, None)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("has_record", [True, False], ids=["present", "first release"])
@pytest.mark.parametrize("name", ["index.html", "main.js", "sentences.json"])
def test_a_page_is_replaced_unless_it_was_edited(tmp_path, write, name, has_record):
    write("one")
    if not has_record:
        (tmp_path / "site.json").unlink()
    original = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(original + b"\n")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        write("two")
    assert contents(tmp_path) == before
    (tmp_path / name).write_bytes(original)
    write("two")
    assert json.loads((tmp_path / "sentences.json").read_text())["sentences"] == ["two"]


@pytest.mark.parametrize("text", ["\ufeffCafé.\r\nTea.\r\n", "\n Café. \r\rTea.\t", "Café.\nTea."])
def test_sentences_as_editors_save_them(tmp_path, text):
    (tmp_path / "s.txt").write_bytes(text.encode())
    assert read_sentences(tmp_path / "s.txt") == ["Café.", "Tea."]


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "s.txt").write_text("Café.", encoding="utf-16")
    with pytest.raises(ValueError, match=r"s\.txt isn't UTF-8"):
        read_sentences(tmp_path / "s.txt")
