"""What an exported module says when something is wrong, and what its kernels print."""

import json
import os
import random
import subprocess

import numpy as np
import pytest
from support.checkers import tool
from support.pages import PageError

import shoal
from shoal import f16, global_id, i32, kernel
from shoal.backends.error_records import formatted
from shoal.dsl.scalars import scalar_of

NAMES = ["__proto__", "constructor", '*/ "; alert(1); //', "`${x}`</script>\\", "two\nlines\u2028", "Δt", ""]

pytestmark = pytest.mark.usefixtures("portable_sim")


def look(table, index):
    return table[index]


@kernel
def checked_lookup(indices, table, out):
    index = indices[global_id()]
    assert index != 5, f'*/ `${{no}}` " {index:03d}'
    out[global_id()] = look(table, index)


def export_lookup(site):
    indices, table, out = shoal.zeros(4, i32), shoal.arange(8) * 10, shoal.zeros(4, i32)
    with shoal.record() as step:
        checked_lookup[4](indices, table, out)
    return step, indices, site.export(step, {"indices": indices}, {"out": out})


def test_errors_read_as_in_python_and_leave_the_step_usable(site):
    step, indices, _ = export_lookup(site)
    for bad, error in ((-3, shoal.BoundsError), (5, AssertionError)):
        indices[...] = data = np.int32([0, 1, bad, 2])
        step.replay()
        with pytest.raises(error) as in_python:
            step.device.synchronize()
        with pytest.raises(PageError) as in_browser:
            site.run({"indices": data})
        assert in_browser.value.kind == error.__name__
        assert in_browser.value.message == str(in_python.value).replace(os.path.dirname(__file__) + os.sep, "")
        assert site.run({"indices": np.int32([7, 0, 1, 2])})["out"].tolist() == [70, 0, 10, 20]


def test_printed_lines_read_as_in_python(site, capsys):
    @kernel
    def speak(x, n):
        for k in range(len(x)):
            print(x[k], n[k], f16(x[k]), n[k] > 0, 1.5, f"{{{x[k]:8.2f}}} {n[k]:#x} {x[k]!r:>9}")

    x, n = shoal.asarray([0.1, -2.5e20, np.nan]), shoal.asarray(np.int64([-1, 2**62, 0]))
    with shoal.record() as step:
        speak[1](x, n)
    site.export(step)
    expected = capsys.readouterr().out.splitlines()
    for _ in range(2):
        site.run()
        assert site.printed() == expected and len(expected) == 3


def test_lines_that_do_not_fit_are_counted(site, capsys):
    @kernel
    def chatter():
        print(1)

    with shoal.record() as step:
        chatter[90_000]()
    site.export(step)
    site.run()
    summary = site.page.evaluate("[lines.length, lines.at(-1)]")
    expected = capsys.readouterr().out.splitlines()
    assert summary == [len(expected), expected[-1]] and "didn't fit" in expected[-1]


def test_numbers_are_formatted_as_python_formats_them(site):
    folder = export_lookup(site)[2]
    picker = random.Random(0)
    edges = [0, -0.0, 0.5, 2.5, -0.001, 0.125, 9.9999, 65, 1e-5, 1234.5, 65504, np.inf, -np.inf, np.nan]
    values = [*np.float32([*edges, 1e16, 1e22]), *np.float16(edges), np.True_, np.False_, np.uint64(2**64 - 1)]
    values += [*np.float32(2.0 ** np.arange(-149, 128, 3)), *np.float16(2.0 ** np.arange(-24, 16))]
    for dtype in ("f4", "f2", "i1", "u2", "i4", "i8"):
        values += list(np.frombuffer(picker.randbytes(96), dtype))
    choices = ["<|>|^|=|*^|0=|😀>", "+| |-", "z", "#", "0", "3|9|14", ",|_", ".0|.1|.3|.12", "e|E|f|F|g|G|%|d|x|X|b|o"]
    cases = []
    for value in values:
        for turn in range(30):
            spec = "".join(picker.choice(each.split("|")) for each in choices if turn and picker.random() < 0.4)
            if "not formatted" not in (text := formatted(value, spec, None)):
                name = scalar_of(value.dtype.kind, 8 * value.itemsize).name
                cases.append([{"type": name, "spec": spec}, [*value.tobytes()], text])
    differing = """async ([folder, cases]) => {
        const {formatField} = await import(`/${folder}/numbers.js`);
        const shown = (field, bytes) => formatField(field, new DataView(Uint8Array.from(bytes).buffer), 0);
        const compared = JSON.parse(cases).map(([field, bytes, text]) => [field, text, shown(field, bytes)]);
        return compared.filter(([, wanted, got]) => wanted !== got).slice(0, 20);
    }"""
    assert len(cases) > 4000
    assert site.page.evaluate(differing, [folder.name, json.dumps(cases)]) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("step.run()", 'TypeError: input "indices" is missing'),
        ("step.run(new Int32Array(4))", "TypeError: run takes an object of named arrays, not Int32Array"),
        ("step.run({indices: [1, 2, 3, 4]})", 'TypeError: input "indices" must be of type Int32Array, not Array'),
        ("step.run({indices: new Float32Array(4)})", "must be of type Int32Array, not Float32Array"),
        ("step.run({indices: new Int32Array(5)})", 'RangeError: input "indices" must have length 4, for shape [4]'),
        ("step.run({index: new Int32Array(4)})", '"index" is not an input: the inputs are ["indices"]'),
        ("step.run({indices: new Int32Array(4)}, {times: 1.5})", "RangeError: times must be a whole number"),
        ("(step.destroy(), step.run({indices: new Int32Array(4)}))", "DeviceError: this step has been destroyed"),
        ("(step.device.destroy(), step.run({indices: new Int32Array(4)}))", "DeviceError"),
        ("shoal.load({base: 'nowhere'})", "nowhere/manifest.json can't be fetched: status 404"),
    ],
)
def test_bad_calls_are_refused(site, call, message):
    export_lookup(site)
    assert message in site.page.evaluate(f"{call}.then(() => 'accepted', String)")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.bin", lambda data: data[:-4], "weights.bin has 28 bytes, not 32"),
        ("manifest.json", lambda data: data.replace(b'"version": 2', b'"version": 3'), "not shoal.export 1 or 2"),
        ("00-checked_lookup.wgsl", lambda data: data[:-9], "can't compile 00-checked_lookup.wgsl"),
    ],
)
def test_a_damaged_export_is_refused(site, name, change, message):
    path = export_lookup(site)[2] / name
    path.write_bytes(change(path.read_bytes()))
    fresh = site.new_page()
    assert message in fresh.evaluate(f"import('/{path.parent.name}/index.js').then(m => m.load()).catch(String)")
    fresh.close()


@pytest.mark.parametrize(
    "removal", ["delete Navigator.prototype.gpu", "navigator.gpu.requestAdapter = async () => null"]
)
def test_a_browser_without_webgpu_is_told_so(site, removal):
    folder, bare = export_lookup(site)[2], site.new_page()
    bare.evaluate(f"void ({removal})")
    message = bare.evaluate(f"import('/{folder.name}/index.js').then(m => m.load()).catch(String)")
    bare.close()
    assert message.startswith("UnsupportedError: WebGPU is not available")


def oddly_named():
    x = shoal.zeros((len(NAMES), 2), i32)
    with shoal.record() as step:
        y = x + 1
    return step, dict(zip(NAMES, x, strict=True)), dict(zip(NAMES, y, strict=True))


def test_names_stay_text(site):
    site.export(*oddly_named())
    got = site.run({name: np.int32([k, -k]) for k, name in enumerate(NAMES)})
    assert {name: array.tolist() for name, array in got.items()} == {n: [1 + k, 1 - k] for k, n in enumerate(NAMES)}


def test_typescript_accepts_right_calls_and_refuses_wrong_ones(tmp_path):
    compiler = tool("tsc")
    step, inputs, outputs = oddly_named()
    step.export(tmp_path / "step", inputs, outputs)
    given = ", ".join(f"[{json.dumps(name)}]: new Int32Array(2)" for name in NAMES)
    (tmp_path / "use.ts").write_text(f"""
        import {{ BoundsError, load }} from "./step/index.js";
        const step = await load({{ print: (line) => line.trim() }});
        const inputs = {{ {given} }};
        const result: Int32Array = (await step.run(inputs, {{ times: 2 }}))["Δt"];
        const error: Error = new BoundsError();
        // @ts-expect-error
        step.run({{ ...inputs, Δt: new Float32Array(2) }});
        // @ts-expect-error
        step.run();
        // @ts-expect-error
        (await step.run(inputs)).absent;
    """, encoding="utf-8")  # fmt: skip
    options = ["--strict", "--noEmit", "--target", "es2022", "--module", "es2022", "--skipDefaultLibCheck"]
    run = subprocess.run([compiler, *options, "use.ts"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stdout) == (0, "")
