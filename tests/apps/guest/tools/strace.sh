#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
echo text >file
strace -ff -o trace -a0 sh -c 'cat file missing; ./subject; kill -USR1 $$' >/dev/null 2>&1 || echo "status $?"
# Each process's calls, with what failed or ended it. When a SIGCHLD comes is a matter of chance.
# shellcheck disable=SC2013 # The names hold no space.
for trace in $(grep -l '^execve' trace.* | sort -V); do
    echo "== $(grep -m1 -o '^execve("[^"]*"' "$trace")"
    grep -v '^--- SIGCHLD\|^rt_sigreturn' "$trace" |
        sed -E 's/^([a-z_0-9]+)\(.*\) = (-1 [A-Z]+|\?)?.*/\1 \2/; s/ \{.*\}//'
done
grep -h '"text\\n"' trace.* | grep -o '^[a-z]*'
grep -c 'SIGCHLD.*CLD_EXITED' trace.* | grep -c ':2$'

start ./subject wait
timeout -s INT 1 strace -f -qq -e signal=none -p $! 2>&1 | grep -oE 'pause|restart_syscall' | sort -u || true
kill -0 $! && echo "it runs on"
kill $!
