#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
gdb -nx -batch -ex 'break twice' -ex run -ex next -ex 'print doubled' -ex bt -ex 'watch total' -ex continue \
    -ex delete -ex 'print twice(4)' -ex finish -ex kill subject 2>&1 | plain | grep -v '^\[\|^$'

start ./subject wait
gdb -nx -batch -ex 'thread apply all bt' -ex 'print twice(4)' -p $! 2>&1 | grep -oE 'in (main|give_up|sleep_in_thread) |^\$.*'
kill -0 $! && echo "it runs on"
kill $!
