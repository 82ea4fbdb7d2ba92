#!/usr/bin/env bash
# Check mmhcl on another stack, in an environment of its own.
#   install  from a wheel and from a git URL, outside the checkout, mmhcl and mim run
#   onedl    the tests, on the onedl-* forks
#   conda    the tests, on conda-forge's compiled mmcv with torch 2.1 (needs micromamba)
# Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
ROOT=$PWD PYTHON=${PYTHON:-python3} TORCH=${TORCH:-torch==2.13.0}
STACK=$1
shift
TEST_TOOLS=(pytest pytest-xdist tensorboard onnx onnxscript onnxruntime rasterio shapely)
export OMP_NUM_THREADS=1

case $STACK in
install)
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  "$PYTHON" -m venv env
  git clone --quiet "$ROOT" clone
  env/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./clone
  cp -r clone/tests clone/docs . && rm -rf clone
  for source in "$(echo "$scratch"/wheels/*.whl)[mmseg]" "mmhcl[mmseg] @ git+file://localhost$ROOT"; do
    env/bin/pip uninstall --quiet --yes mmhcl
    env/bin/pip install --quiet "$TORCH" pytest openmim 'setuptools>=77,<81' "$source"
    bash "$ROOT/tools/mend_opencv.sh" env/bin/python
    env/bin/python -m pytest -q tests/project/test_package.py -k installed "$@"
  done
  ;;
onedl)
  "$PYTHON" -m venv .venv-onedl
  .venv-onedl/bin/pip install --quiet "$TORCH" onedl-mmsegmentation onedl-mmcv onedl-mmengine \
    ftfy regex "${TEST_TOOLS[@]}" --editable '.[prior]'
  bash tools/mend_opencv.sh .venv-onedl/bin/python
  .venv-onedl/bin/python -m pytest -q "$@"
  ;;
conda)
  [ -d .venv-conda ] || micromamba create --yes --quiet --prefix "$ROOT/.venv-conda" \
    --channel conda-forge python=3.10 'pytorch=2.1.*=cpu*' 'mmcv=2.1.0=cpu*' 'numpy<2' pip
  .venv-conda/bin/pip install --quiet mmsegmentation==1.2.2 'numpy<2' ftfy regex \
    'opencv-python-headless<4.11' "${TEST_TOOLS[@]}" --editable '.[prior]'
  .venv-conda/bin/python -m pytest -q "$@"
  ;;
*)
  echo "Unknown stack $STACK: choose install, onedl or conda." >&2
  exit 2
  ;;
esac
