#!/bin/sh
# Makes a new virtual environment that runs exported models, without torch.
# Usage: sh install-small.sh FOLDER [MORE_PACKAGES...]
set -eu

folder=${1:?name a new folder for the environment}
shift
source=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3.14}

mkdir "$folder"  # This fails if it exists, so that only files installed here are removed below.
"$python" -m venv --without-pip "$folder"
"$python" -m pip --python "$folder" install --no-compile --group "$source/pyproject.toml:runtime" "$@"
"$python" -m pip --python "$folder" install --no-compile --no-deps "$source"

# Python never loads these: ONNX Runtime's library for C programs, test suites, and C and Cython sources.
cd "$folder"/lib/python*/site-packages
rm -f onnxruntime/capi/libonnxruntime.so.*
find . -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.c' -o -name '*.cc' -o -name '*.cpp' -o -name '*.h' -o -name '*.pyx' \) -delete
