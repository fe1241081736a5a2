#!/usr/bin/env bash
# Puts a lavapipe and a glslang that have cooperative matrices in build/recent-mesa, for the tests of tensor cores.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/build/recent-mesa
if [[ -x $prefix/bin/glslang && -d $prefix/share/vulkan/icd.d ]]; then
    echo "A recent Mesa is already installed."
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        exec "$installer" create --yes --quiet --prefix "$prefix" --channel conda-forge 'mesa-lavapipe>=26.2' 'glslang>=14'
    fi
done
echo "Without micromamba, mamba or conda, cooperative matrices are tested only on a Vulkan device that has them." >&2
