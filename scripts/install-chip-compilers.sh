#!/usr/bin/env bash
# Unpacks compilers for real GPUs in build/chips, for `make check-chips`. Nothing is installed, and root isn't needed.
set -euo pipefail
cd "$(dirname "$0")/.."

# unpack FOLDER RELEASE PACKAGE...
unpack() {
    local root=$PWD/build/chips/$1 apt=$PWD/build/chips/apt release=$2 mirror
    shift 2
    [[ -d $root ]] && return
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    if [[ -z $mirror ]]; then
        echo "This script needs Debian's apt, after apt-get update." >&2
        exit 1
    fi
    rm -rf "$apt"
    mkdir -p "$apt"/{lists/partial,archives/partial,root}
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" >"$apt/sources.list"
    : >"$apt/status" # with nothing counted as installed, apt fetches every library that the packages need
    local private=(
        -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$apt/lists" -o Dir::State::Status="$apt/status" -o Dir::Cache="$apt"
        -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none
    )
    apt-get "${private[@]}" update -qq
    apt-get "${private[@]}" install -qq --yes --download-only --no-install-recommends "$@"
    for package in "$apt"/archives/*.deb; do
        dpkg-deb --extract "$package" "$apt/root"
    done
    mv "$apt/root" "$root"
    rm -r "$apt"
}

# Mesa's Vulkan drivers compile for AMD's and Apple's chips when a shim stands in for the kernel's driver.
unpack mesa sid mesa-vulkan-drivers mesa-drm-shim
unpack intel bookworm intel-opencl-icd
