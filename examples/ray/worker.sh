#!/bin/bash
# Joins the head once that is up, and serves until it is stopped: worker.sh OWN_IP HEAD_IP
set -euo pipefail
echo "waiting for the head at $2:6379" >&2
until (: <"/dev/tcp/$2/6379") 2>/dev/null; do sleep 0.1; done
exec python3 start.py "$1" --address "$2:6379" --block \
    --num-cpus 1 --object-store-memory 500000000 --resources '{"worker": 100}' >&2
