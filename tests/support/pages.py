"""A page in Chromium, on a loopback server of its own, that runs exported modules."""

import base64
import functools
import importlib.util
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from support.checkers import tool
from support.drivers import missing

WEBGPU_FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]

_DTYPES = {
    **{f"{kind.title()}{bits}Array": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32)},
    "Float32Array": "float32",
    "BigInt64Array": "int64",
    "BigUint64Array": "uint64",
}
_LOAD = """async name => {
    window.step?.destroy();
    window.lines = [];
    window.shoal = await import(`/${name}/index.js`);
    window.step = await shoal.load({print: line => lines.push(line)});
}"""
_RUN = """async ([inputs, options]) => {
    const decode = (type, text) => new window[type](Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
    const encode = array => btoa(Array.from(new Uint8Array(array.buffer), b => String.fromCharCode(b)).join(""));
    try {
        const given = Object.fromEntries(inputs.map(([name, type, text]) => [name, decode(type, text)]));
        const outputs = Object.entries(await step.run(given, options));
        return {outputs: outputs.map(([name, array]) => [name, array.constructor.name, encode(array)])};
    } catch (error) {
        return {kind: error.name, message: error.message};
    }
}"""


class PageError(Exception):
    def __init__(self, kind, message):
        super().__init__(f"{kind}: {message}")
        self.kind, self.message = kind, message


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *details):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    if not importlib.util.find_spec("playwright"):
        missing("playwright isn't installed: pip install playwright")
    from playwright.sync_api import sync_playwright

    executable = tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=WEBGPU_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Site:
    """In the page, `shoal` is the last module loaded, `step` its step, and `lines` what that has printed."""

    def __init__(self, browser, root, url):
        self.browser, self.root, self.url = browser, root, url
        (root / "blank.html").write_text("<!doctype html>")
        self.page = self.new_page()

    def new_page(self):
        page = self.browser.new_page()
        page.goto(f"{self.url}/blank.html")
        return page

    def new_folder(self):
        folder = self.root / f"export{len(list(self.root.iterdir()))}"
        folder.mkdir()
        return folder

    def load(self, folder):
        self.page.evaluate(_LOAD, folder.name)

    def export(self, recording, inputs=None, outputs=None):
        folder = self.new_folder()
        recording.export(folder, inputs=inputs, outputs=outputs)
        self.load(folder)
        return folder

    def run(self, inputs=None, **options):
        """Takes and gives NumPy arrays, flat."""
        types = {dtype: name for name, dtype in _DTYPES.items()}
        given = [[k, types[a.dtype.name], base64.b64encode(a.tobytes()).decode()] for k, a in (inputs or {}).items()]
        result = self.page.evaluate(_RUN, [given, options])
        if "kind" in result:
            raise PageError(**result)
        return {name: np.frombuffer(base64.b64decode(text), _DTYPES[kind]) for name, kind, text in result["outputs"]}

    def printed(self):
        return self.page.evaluate("lines.splice(0)")
