#!/bin/bash
# Installs Debian's PyTorch if it is missing, builds Sedge, and trains under it.
# Arguments go to parameter_server.py.
set -euo pipefail
cd "$(dirname "$0")"
../../.ci/apt-install python3-torch
exec cargo run --quiet --release --package sedge -- run pytorch.manifest parameter_server.py "$@"
