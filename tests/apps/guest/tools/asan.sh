#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
cc -g -pthread -fsanitize=address -o subject subject.c
./subject 2>&1 && echo clean
./subject leak 2>report || echo "status $?"
grep -oE 'detected memory leaks|in lose_memory|leak of [0-9]+ byte' report | sed -E 's/[0-9]+/N/'
