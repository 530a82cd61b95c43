#!/bin/bash
# Stands in for ssh: leaves mpirun's command for serve.sh on another node. hand-over.sh NAME WORD...
set -euo pipefail
printf '%s\n' "${*:2}" >"$1.job.new"
mv "$1.job.new" "$1.job"
