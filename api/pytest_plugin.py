"""The `shoal_device` fixture. Pytest loads this in every run, so it opens nothing until a test asks for a device."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

_DEVICES_HELP = "the devices for the shoal_device fixture, such as vulkan,webgpu+portable (default: all)"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shoal")
    group.addoption("--shoal-devices", metavar="SPECS", help=_DEVICES_HELP)
    group.addoption("--shoal-skip-missing", action="store_true", help="skip a listed device that is unavailable")
    parser.addini("shoal_devices", _DEVICES_HELP)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "shoal_device" in metafunc.fixturenames and not _names_its_devices(metafunc):
        metafunc.parametrize("shoal_device", _specs(metafunc.config), indirect=True, scope="function")


# It is set up for each test, as parametrised above. The wider scope declared here lets `@given` tests use it.
@pytest.fixture(scope="session")
def shoal_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Runs the test on each device in turn, with that device as the default."""
    yield from as_default(getattr(request, "param", None), request.config)


def as_default(spec: str | None, config: pytest.Config) -> Iterator[Device]:
    """The body of a fixture that makes one device the default."""
    from shoal.dsl.diagnostics import DeviceError
    from shoal.runtime.device.api import device

    try:
        chosen = device(spec)
    except DeviceError as error:
        if config.getoption("shoal_skip_missing"):
            warnings.warn(f"tests on {spec} are skipped. {error}", stacklevel=1)
            pytest.skip(str(error))
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with chosen:
        yield chosen
    chosen.synchronize()  # an error that the test left unread belongs to it, and not to the next


def _names_its_devices(metafunc: pytest.Metafunc) -> bool:
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs["argnames"]
        if "shoal_device" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def _specs(config: pytest.Config) -> list[str]:
    listed = config.getoption("shoal_devices") or config.getini("shoal_devices")
    if specs := [spec.strip() for spec in listed.replace("\n", ",").split(",") if spec.strip()]:
        return list(dict.fromkeys(specs))
    from shoal.runtime.device.api import devices

    return [str(device) for device in devices()]
