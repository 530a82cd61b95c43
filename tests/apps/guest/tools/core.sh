#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
ulimit -c unlimited
./subject abort || echo "status $?"
# The host may hand its cores to a collector. gdb then stands in for it.
[[ -e core || $(</proc/sys/kernel/core_pattern) == core ]] || gdb -nx -batch -ex 'run abort' -ex 'gcore core' subject >&2
gdb -nx -batch -ex 'print total' -ex bt -ex 'info threads' subject core 2>&1 |
    grep -oE 'terminated with.*|in (main|give_up) .*subject.c:[0-9]+|^\$.*|^[* ] [0-9] +Thread|^warning.*' | grep -v xstate | plain
