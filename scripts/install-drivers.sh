#!/usr/bin/env bash
# Installs drivers that run all three backends on a CPU, the GLSL compiler, and the outside checkers.
set -euo pipefail

packages=(
    libvulkan1 mesa-vulkan-drivers glslang-tools
    ocl-icd-libopencl1 pocl-opencl-icd
    spirv-tools vulkan-validationlayers oclgrind clang node-typescript
)
# Ubuntu has Chromium only as a snap. There the tests use Google Chrome, if that is installed.
if grep -qs '^ID=debian' /etc/os-release; then
    packages+=(chromium)
fi

if ! command -v apt-get >/dev/null; then
    cat >&2 <<'HELP'
This script needs apt. Elsewhere, install a Vulkan driver, an OpenCL driver and glslang yourself:
  Fedora    sudo dnf install vulkan-loader mesa-vulkan-drivers pocl glslang
  Arch      sudo pacman -S vulkan-icd-loader vulkan-swrast pocl glslang
  conda     conda install -c conda-forge libvulkan-loader mesa-lavapipe glslang
  macOS     brew install vulkan-loader molten-vk glslang    (WebGPU and OpenCL need nothing)
  Windows   your GPU's driver, and the Vulkan SDK for glslang
HELP
    exit 1
fi

missing=()
for package in "${packages[@]}"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
        missing+=("$package")
done
if ((${#missing[@]} == 0)); then
    echo "The drivers are already installed."
    exit 0
fi

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
        echo "As root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
    as_root=(sudo "${as_root[@]}")
fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${missing[@]}"
