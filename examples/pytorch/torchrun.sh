#!/bin/bash
# One of the two nodes of a DDP job: torchrun.sh NODE_RANK FIRST_NODE [ARGUMENT...]
set -euo pipefail
# PyTorch 1.13 on Python 3.11 cannot read its own default for --redirects and --tee. "1:1" names a
# second local rank, which is not there, so nothing is redirected.
exec python3 -m torch.distributed.run --nnodes 2 --node_rank "$1" --master_addr "$2" \
    --monitor_interval 0.1 --redirects 1:1 --tee 1:1 ddp.py "${@:3}"
