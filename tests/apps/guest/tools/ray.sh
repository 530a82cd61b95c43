#!/bin/bash
set -euo pipefail
export PYTHONPATH=$PWD/packages RAY_AUTH_MODE=disabled
RAY_TMPDIR=$(mktemp -d /tmp/ray.XXXX)
export RAY_TMPDIR
trap 'rm -rf "$RAY_TMPDIR"' EXIT
python3 actor.py
