#!/usr/bin/env bash
# mmengine pulls in opencv-python, which needs libGL. Where that is missing, swap in the
# headless build. Usage: mend_opencv.sh PYTHON
set -euo pipefail
if ! "$1" -c 'import cv2' 2>/dev/null; then
  "$1" -m pip uninstall --quiet --yes opencv-python
  "$1" -m pip install --quiet --force-reinstall --no-deps opencv-python-headless
fi
