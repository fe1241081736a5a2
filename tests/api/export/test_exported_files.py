"""What an export writes, and what it refuses. No browser is needed."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import global_id, i32, kernel, u8

pytestmark = pytest.mark.usefixtures("portable_sim")

N = 1024


@kernel
def copy(x, out):
    out[global_id()] = x[global_id()]


@kernel
def copy_positive(x, out):
    if x[global_id()] > 0:
        out[global_id()] = 7


@kernel
def place(x, out):
    out[x[global_id()] - 1] = 7


@kernel
def fill_until_zero(x, out):
    for k in range(len(x)):
        if x[k] == 0:
            break
        out[k] = 7


def counting():
    return shoal.arange(1, N + 1)


def saved(folder, step, inputs=None, outputs=None):
    """The nonzero words of the weights."""
    step.export(folder, inputs, outputs)
    words = np.fromfile(folder / "weights.bin", np.int32)
    return words[words != 0].tolist()


def doubling():
    x = counting()
    with shoal.record() as step:
        y = x * 2
    return step, x, y


def test_inputs_scratch_and_results_are_not_saved(tmp_path, portable_device):
    x, between, out = counting(), counting(), counting()
    with shoal.record() as step:
        copy[N](x, between)
        shoal.inclusive_scan(between, out=out)
        doubled = out * 2
    assert saved(tmp_path, step, {"x": x}, {"out": out, "doubled": doubled}) == []
    assert os.path.getsize(tmp_path / "weights.bin") == 0
    assert out.numpy()[-1] == N * (N + 1) // 2


def test_only_the_elements_in_reach_are_saved_as_they_are_at_export(tmp_path):
    table = counting()
    with shoal.record() as step:
        out = table[3:10:3] + 1
    table[3] = -4
    assert saved(tmp_path, step, outputs={"out": out}) == [-4, 7, 10]
    assert max(buffer["size"] for buffer in json.loads((tmp_path / "manifest.json").read_text())["buffers"]) == 48


def test_what_a_kernel_leaves_of_an_output_is_saved(tmp_path):
    x, out = counting(), counting()
    with shoal.record() as step:
        copy[N - 2](x, out)
    assert saved(tmp_path, step, {"x": x}, {"out": out}) == [N - 1, N]


@pytest.mark.parametrize("launch", [copy_positive[N], place[N], fill_until_zero[1]], ids=["if", "index", "break"])
def test_what_another_input_might_leave_is_saved(tmp_path, launch):
    x, out = counting(), counting()
    with shoal.record() as step:
        launch(x, out)
    out[...] = -1
    assert saved(tmp_path, step, {"x": x}, {"out": out}) == [-1] * N
    assert (out.numpy() == -1).all()


def test_a_library_call_needs_its_out_only_in_place_or_if_it_writes_part(tmp_path):
    x, own, kept, count = shoal.asarray([3, -1, 2]), shoal.asarray([5, 4]), shoal.full(3, 9, i32), shoal.ones((), i32)
    with shoal.record() as step:
        shoal.inclusive_scan(own, out=own)
        shoal.copy_if(x, lambda v: v > 0, out=kept, count_out=count)
    assert saved(tmp_path, step, {"x": x}, {"own": own, "kept": kept, "count": count}) == [5, 9, 3, 2, 9]


def test_copied_bytes_are_saved_and_cleared_ones_are_not(tmp_path):
    source, target = counting(), counting()
    with shoal.record() as step:
        target[...] = 0
        target[:2] = source[5:7]
    assert saved(tmp_path, step, outputs={"target": target}) == [6, 7]


def test_exporting_prints_nothing_again_and_names_no_folder(tmp_path, capsys):
    @kernel
    def speak(out):
        print("once")
        out[0] = 1

    out = counting()
    with shoal.record() as step:
        speak[1](out)
    step.export(tmp_path, outputs={"out": out})
    step.device.synchronize()
    assert capsys.readouterr().out == "once\n"
    assert not any(os.path.dirname(__file__).encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_new_export_replaces_only_the_last_one(tmp_path):
    step, x, y = doubling()
    with shoal.record() as earlier:
        copy[N](x, y)
        copy_positive[N](x, y)
    earlier.export(tmp_path)
    (tmp_path / "01-copy_positive.wgsl").write_text("edited")
    (tmp_path / "index.html").write_text("mine")
    step.export(tmp_path, {"x": x}, {"y": y})
    written = {*json.loads((tmp_path / "manifest.json").read_text())["files"], "manifest.json"}
    assert "00-copy.wgsl" not in written
    assert set(os.listdir(tmp_path)) == written | {"index.html", "01-copy_positive.wgsl"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('"name": "x"', '"name": "mine"'),
        lambda text: text.replace("{", '{\n "note": "mine",', 1),
        lambda text: json.dumps(json.loads(text), indent=2),
    ],
)
def test_an_edited_manifest_is_kept(tmp_path, edit):
    step, x, y = doubling()
    step.export(tmp_path, {"x": x}, {"y": y})
    manifest = tmp_path / "manifest.json"
    manifest.write_text(edited := edit(manifest.read_text()))
    with pytest.raises(FileExistsError, match=r"manifest\.json"):
        step.export(tmp_path, {"x": x}, {"y": y})
    assert manifest.read_text() == edited


def test_an_export_of_the_first_release_is_replaced_unless_it_was_edited(tmp_path):
    step, x, y = doubling()
    shutil.copytree(Path(__file__).with_name("version_1"), tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "manifest.json"
    original = manifest.read_text()
    manifest.write_text(original.replace("{", '{\n "note": "mine",', 1))
    with pytest.raises(FileExistsError, match=r"manifest\.json"):
        step.export(tmp_path, {"x": x}, {"y": y})
    manifest.write_text(original)
    step.export(tmp_path, {"x": x}, {"y": y})
    assert not (tmp_path / "00-look_up.wgsl").exists()


@pytest.mark.parametrize("name", ["index.js", "manifest.json", "weights.bin"])
@pytest.mark.parametrize("was_exported", [False, True])
def test_another_file_of_the_same_name_is_kept(tmp_path, name, was_exported):
    step, x, y = doubling()
    if was_exported:
        step.export(tmp_path)
    (tmp_path / name).write_text('{"name": "mine"}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match=name):
        step.export(tmp_path, {"x": x}, {"y": y})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x, y: ([x], None), TypeError, "inputs must be a dict"),
        (lambda x, y: ({1: x}, None), TypeError, "must be a string"),
        (lambda x, y: ({"x": x.numpy()}, None), TypeError, "input 'x' must be an Array"),
        (lambda x, y: ({"x": x.to("sim")}, None), ValueError, "input 'x' is on sim,"),
        (lambda x, y: ({"x": x.copy()}, None), ValueError, "never uses input 'x'"),
        (lambda x, y: (None, {"y": y.copy()}), ValueError, "never uses output 'y'"),
        (lambda x, y: (None, {"then": y}), ValueError, "keeps for promises"),
        (lambda x, y: ({"x": x[::2]}, None), ValueError, "isn't contiguous"),
        (lambda x, y: ({"x": x.view(u8)[:3]}, None), ValueError, "shares a 4-byte word"),
        (lambda x, y: ({"x": x.view(u8)[1:]}, None), ValueError, "shares a 4-byte word"),
        (lambda x, y: ({"x": x, "again": x[5:]}, None), ValueError, "'again' overlaps"),
        (lambda x, y: ({"y": y}, None), ValueError, "overwrites input 'y' before it reads it"),
    ],
)
def test_bad_inputs_and_outputs_are_refused_before_anything_is_written(tmp_path, arguments, error, message):
    step, x, y = doubling()
    with pytest.raises(error, match=message):
        step.export(tmp_path / "out", *arguments(x, y))
    assert not os.listdir(tmp_path)


def test_recordings_that_can_not_be_exported(tmp_path):
    with shoal.record() as empty, pytest.raises(ValueError, match="hasn't ended"):
        empty.export(tmp_path)
    with pytest.raises(ValueError, match="it is empty"):
        empty.export(tmp_path)
    with shoal.device("sim"), shoal.record() as plain:
        shoal.zeros(4, i32)
    with pytest.raises(ValueError, match=r'record it on shoal.device\("sim\+portable"\)'):
        plain.export(tmp_path)
