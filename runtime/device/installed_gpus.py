"""The GPUs that the system has, whether or not a driver reaches them, and what to install for each."""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from shoal.backends.workarounds.detection import vendor_name

ROOT = Path("/")
_DISPLAY_CONTROLLERS = "0x03"  # the PCI class, which includes GPUs without a display
_MESA = {
    "debian": "sudo apt install libvulkan1 mesa-vulkan-drivers glslang-tools",
    "fedora": "sudo dnf install vulkan-loader mesa-vulkan-drivers glslang",
}
_INSTALL = {
    "amd": _MESA | {"arch": "sudo pacman -S vulkan-icd-loader vulkan-radeon glslang"},
    "intel": _MESA | {"arch": "sudo pacman -S vulkan-icd-loader vulkan-intel glslang"},
    "nvidia": {
        "ubuntu": "sudo ubuntu-drivers install",
        "debian": "sudo apt install nvidia-driver nvidia-opencl-icd",
        "fedora": "sudo dnf install akmod-nvidia xorg-x11-drv-nvidia-cuda",
        "arch": "sudo pacman -S nvidia-open opencl-nvidia",
    },
}
_IN_A_CONTAINER = {
    "amd": "--device /dev/dri",
    "intel": "--device /dev/dri",
    "nvidia": "--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics",
}
_NAMES = {"amd": "AMD", "intel": "Intel", "nvidia": "NVIDIA"}


def system_names() -> list[str]:
    """This system and those that it derives from, as install commands are listed: such as linux, ubuntu and debian."""
    names = [sys.platform]
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        names += [release["ID"], *release.get("ID_LIKE", "").split()]
    return names


def installed_vendors() -> list[str]:
    """Only Linux is asked. The other systems come with a driver for their GPU."""
    vendors = {"nvidia"} if any(ROOT.glob("dev/nvidia[0-9]*")) else set()
    for device in ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError, ValueError):
            if (device / "class").read_text(encoding="ascii").startswith(_DISPLAY_CONTROLLERS):
                vendors.add(vendor_name(int((device / "vendor").read_text(encoding="ascii"), 16)))
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        vendors.discard("nvidia")
    return sorted(vendors & _INSTALL.keys())


def advice(vendor: str) -> str:
    command = next((_INSTALL[vendor][name] for name in system_names() if name in _INSTALL[vendor]), None)
    text = f"There is an {_NAMES[vendor]} GPU that no driver reaches. Install its driver"
    text += f": {command}" if command else "."
    if any((ROOT / marker).exists() for marker in (".dockerenv", "run/.containerenv")):
        text += f"\n  This container also has to be started with: {_IN_A_CONTAINER[vendor]}"
    return text
