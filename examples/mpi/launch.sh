#!/bin/bash
# Runs two ranks here, and two on a node that runs serve.sh: launch.sh OWN_NAME OTHER_NAME
set -euo pipefail
exec mpirun --host "$1:2,$2:2" -n 4 --bind-to none \
    --mca plm_rsh_agent "$PWD/hand-over.sh" --leave-session-attached ./heat
