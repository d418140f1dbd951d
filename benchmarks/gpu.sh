#!/bin/sh
# Runs the GPU tests and benchmarks from a checkout, on a machine that has torch but no package access.
#
#   sh benchmarks/gpu.sh wheels [PYTHON_VERSION]   where there is access: fetch what such machines tend to lack into .whl
#   sh benchmarks/gpu.sh run MNIST_FOLDER OUT      on the GPU machine, with .whl copied along
set -eu
cd "$(dirname "$0")/.."
if [ "$1" = wheels ]; then
    exec python3 -m pip download --quiet --only-binary=:all: --python-version "${2:-3.12}" --dest .whl \
        --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
        cryptography platformdirs pydantic ruamel.yaml zeroconf
fi
mnist=$2 out=$3 site=$(mktemp -d)
trap 'rm -r "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --target "$site" .whl/*.whl
export PYTHONPATH="$site:$PWD/src:$PWD" PYTHONUNBUFFERED=1
python3 -m pytest -q -m gpu -n 4 tests/training tests/daemons tests/mixtures/test_commands.py
python3 -m benchmarks.speed --mnist "$mnist" --device cuda
for size in 64 128; do
    python3 -m benchmarks.quality photos --device cuda --out "$out/photos-$size" \
        --set image_size=$size --set scorer=random --set time_limit=45s
done
