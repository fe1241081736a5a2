#!/usr/bin/env bash
# Unpacks Debian sid's Mesa in build/chips, for `make check-chips`. Its Vulkan drivers compile for real AMD, Apple and
# Intel GPUs when a shim stands in for the kernel's driver. Nothing is installed, and root isn't needed.
set -euo pipefail
cd "$(dirname "$0")/.."

chips=$PWD/build/chips
if [[ -f $chips/unpacked ]]; then
    echo "The chips' compilers are already unpacked."
    exit 0
fi
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
if [[ -z $mirror ]]; then
    echo "This script needs Debian's apt, after apt-get update." >&2
    exit 1
fi

mkdir -p "$chips"/{apt/lists/partial,apt/archives/partial,root}
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >"$chips/apt/sources.list"
: >"$chips/apt/status" # with nothing counted as installed, apt fetches every library that the drivers need
private=(
    -o Dir::Etc::SourceList="$chips/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o Dir::State::Lists="$chips/apt/lists" -o Dir::State::Status="$chips/apt/status" -o Dir::Cache="$chips/apt"
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none
)
apt-get "${private[@]}" update -qq
apt-get "${private[@]}" install -qq --yes --download-only --no-install-recommends mesa-vulkan-drivers mesa-drm-shim
for package in "$chips"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$chips/root"
done
rm -r "$chips/apt"
touch "$chips/unpacked"
