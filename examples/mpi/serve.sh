#!/bin/bash
# Waits for the command that starts Open MPI's daemon on this node, and runs it: serve.sh OWN_NAME
set -euo pipefail
until [[ -e $1.job ]]; do sleep 0.05; done
job=$(<"$1.job")
rm "$1.job"
exec bash -c "$job"
