#!/bin/sh
# Runs the GPU tests and benchmarks from a checkout, on a machine that has torch but no package
# access. Each step takes under ten minutes, and .whl stays under 64 MiB.
#
# Where there is access, in the project's environment:
#   sh benchmarks/gpu.sh fetch [PYTHON_VERSION]    puts what such machines tend to lack into .whl
# On the GPU machine, with .whl copied along:
#   sh benchmarks/gpu.sh tests
#   sh benchmarks/gpu.sh speed MNIST_FOLDER
#   sh benchmarks/gpu.sh pictures DATA SIDE OUT [SECONDS]    lipnode, for 48 s unless told
#   sh benchmarks/gpu.sh peer DATA SIDE OUT [SECONDS]        lightweight-gan, for 480 s
# Afterwards `python -m benchmarks.pictures judge` scores what is in OUT. DEVICE=cpu rehearses.
set -eu
cd "$(dirname "$0")/.."
step=$1
shift
if [ "$step" = fetch ]; then
    python3 -m pip download --quiet --only-binary=:all: --no-deps --dest .whl \
        --python-version "${1:-3.12}" --platform manylinux_2_28_x86_64 \
        --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64 \
        adabelief-pytorch colorama kornia kornia-rs lightweight-gan
    python3 -m pip download --quiet --only-binary=:all: --dest .whl \
        --python-version "${1:-3.12}" --platform manylinux_2_28_x86_64 \
        --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64 \
        cryptography humanfriendly msgspec pillow-heif platformdirs pydantic ruamel.yaml zeroconf
    # The backbone's fourth stage is three quarters of its file, and is never used.
    exec python3 -c "
import safetensors.torch
from lipnode.node.gan import backbone
backbone.load_pretrained(trunk := backbone.build_trunk())
safetensors.torch.save_file(trunk.state_dict(), '.whl/backbone.safetensors')"
fi

site=$(mktemp -d) device=${DEVICE:-cuda}
trap 'rm -r "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --target "$site" .whl/*.whl
export PYTHONPATH="$site:$PWD/src:$PWD" PYTHONUNBUFFERED=1
export LIPNODE_BACKBONE="$PWD/.whl/backbone.safetensors"
case $step in
tests) python3 -m pytest -q -m gpu -n 4 tests/training tests/daemons tests/mixtures ;;
speed) python3 -m benchmarks.speed --mnist "$1" --device "$device" ;;
pictures)
    python3 -m benchmarks.pictures train "$3/lipnode-$2" --data "$1" --device "$device" \
        --set "image_size=$2" --set "time_limit=${4:-48}"
    ;;
peer)
    python3 -m benchmarks.pictures peer "$3/lightweight-gan-$2" --data "$1" \
        --set "image_size=$2" --seconds "${4:-480}"
    ;;
*) echo "there is no step $step" >&2 && exit 2 ;;
esac
