#!/bin/bash
# Starts the head, and runs the job on it: head.sh OWN_IP
set -euo pipefail
python3 start.py "$1" --head --port 6379 --include-dashboard false \
    --num-cpus 1 --object-store-memory 500000000 --resources '{"head": 100}' >&2
python3 job.py "$1:6379"
