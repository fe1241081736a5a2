"""Damaged files, external data, and `shoal onnx`."""

import json

import numpy as np
import onnx
import pytest
from support.onnx_models import floats, parse

from shoal import UnsupportedError
from shoal.cli import main
from shoal.onnx import load

pytestmark = pytest.mark.usefixtures("sim_device")
WEIGHTS = floats(4, 3)


def linear():
    return parse("(float[batch, 4] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=WEIGHTS)


def assert_works(path):
    np.testing.assert_allclose(load(path)(x=np.eye(4))["y"], WEIGHTS)


def with_external_data(folder, **entries):
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(b"skip" + WEIGHTS.tobytes())
    model = linear()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in ({"location": "weights.bin", "offset": 4, "length": 48} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_as_onnx_and_a_hubs_cache_store_it(tmp_path):
    onnx.save(linear(), tmp_path / "saved.onnx", save_as_external_data=True, size_threshold=0)
    assert_works(tmp_path / "saved.onnx")
    with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_works(str(tmp_path / "snapshot/model.onnx"))


@pytest.mark.parametrize("location", ["../other/weights.bin", "{}/other/weights.bin", "link.bin"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    with_external_data(tmp_path / "other")
    path = with_external_data(tmp_path / "own", location=location.format(tmp_path))
    (tmp_path / "own/link.bin").symlink_to(tmp_path / "other/weights.bin")
    with pytest.raises(ValueError, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"offset": 8}, "cut short"),
        ({"offset": -4}, "damaged offset"),
        ({"length": 44}, "tensor 'w' .* is damaged"),
        ({"location": "gone.bin"}, "no such file"),
    ],
)
def test_damaged_external_data(tmp_path, entries, message):
    path = with_external_data(tmp_path, **entries)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load(path)
    with pytest.raises(ValueError, match="load it by its path"):
        load(path.read_bytes())


def test_a_file_that_is_cut_short_or_garbled():
    data = linear().SerializeToString()
    for length in range(len(data) - 12):  # the rest names the unused domain `local`
        with pytest.raises(ValueError, match="isn't an ONNX model"):
            load(data[:length])
    refused = 0
    for place in range(len(data)):
        try:
            load(data[:place] + bytes([data[place] ^ 0x85]) + data[place + 1 :])
        except (ValueError, UnsupportedError):
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z)", "nothing makes the value 'z'"),
        ("y = Neg(z) z = Neg(y)", "cycle"),
        ("y = Add(x)", "Add node '' has 1 inputs"),
        ('y = Add(x, "")', "Add node '' lacks its input B"),
        ("y = Concat(x, x)", "needs an attribute axis"),
        ("y = Softmax<axis = 1.5>(x)", "needs an attribute axis of type INT"),
        ("y = Cast<to = 0>(x)", "a cast to no type"),
    ],
)
def test_a_damaged_graph(body, message):
    with pytest.raises(ValueError, match=message):
        load(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))


def test_nodes_out_of_order():
    assert load(parse("(float[1] x) => (float[1] y) { y = Add(z, z) z = Neg(x) }"))(x=[2])["y"] == -4


def test_the_command_times_and_exports(tmp_path, capsys):
    onnx.save(linear(), path := tmp_path / "model.onnx")
    assert main(["onnx", str(path), "--size", "batch=5", "--export", str(tmp_path / "web"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["outputs"] == [{"name": "y", "dtype": "float32", "shape": [5, 3]}]
    assert result["seconds"] > 0
    assert json.loads((tmp_path / "web/manifest.json").read_text())["inputs"][0]["shape"] == [5, 4]
    np.save(tmp_path / "x.npy", floats(2, 4))
    assert main(["onnx", str(path), "--input", f"x={tmp_path / 'x.npy'}"]) == 0
    assert "'y': float32 [2, 3]" in capsys.readouterr().out
    assert main(["onnx", str(path), "--size", "tokens=5"]) == 2
    assert "one of ['batch']" in capsys.readouterr().err
    (tmp_path / "x.npy").write_bytes(b"")
    assert main(["onnx", str(path), "--input", f"x={tmp_path / 'x.npy'}"]) == 1
    assert "x.npy isn't a whole .npy file" in capsys.readouterr().err
    assert main(["onnx", str(path), "--size", "batch=0", "--export", str(tmp_path / "empty")]) == 1
    assert "it is empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (parse("(float[2] x) => (float[2] y) { y = Nonesuch(x) }").SerializeToString(), "doesn't support: Nonesuch"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>", "isn't an ONNX model"),
    ],
    ids=["operator", "pointer", "page"],
)
def test_the_command_refuses(tmp_path, capsys, data, message):
    (tmp_path / "model.onnx").write_bytes(data)
    assert main(["onnx", str(tmp_path / "model.onnx")]) == 1
    assert message in capsys.readouterr().err
