import pytest
from support.pages import Site, chromium, serving

from shoal.pytest_plugin import as_default


@pytest.fixture(scope="module")  # no longer: a thread has room for one Playwright, and other tests start their own
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with serving(root) as url, chromium() as browser:
        yield Site(browser, root, url)


@pytest.fixture
def portable_sim(request):
    yield from as_default("sim+portable", request.config)


@pytest.fixture(params=["sim", "vulkan", "opencl", "webgpu"])
def portable_device(request):
    yield from as_default(f"{request.param}+portable", request.config)


@pytest.fixture
def portable_webgpu(request):
    yield from as_default("webgpu+portable", request.config)
