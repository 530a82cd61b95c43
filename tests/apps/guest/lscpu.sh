#!/bin/bash
set -euo pipefail
facts='Architecture|CPU\(s\)|On-line CPU.*|Vendor ID|Model name|.* per .*|Socket.*|L[123].*|NUMA.*'
lscpu | grep -E "^ *($facts):" | tr -s ' '
lscpu --parse=cpu,core,socket,node,cache
nproc
