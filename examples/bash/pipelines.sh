#!/bin/bash
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

seq 1 50000 | rev | cut -c1 | sort | uniq -c | head -n 3
seq 1 200000 | gzip | gunzip | sha256sum

yes | head -n 1
echo "statuses after SIGPIPE: ${PIPESTATUS[*]}"

comm -12 <(seq 10 20) <(seq 18 30) | paste -s

mkfifo fifo
echo "through a FIFO" >fifo &
cat fifo
wait

echo "through /dev/stdin" | cat /dev/stdin
seq 1 20 | xargs -P 4 -n 1 echo | sort -n | tail -n 1

trap 'echo "trapped SIGUSR1"' USR1
kill -USR1 $$

sleep 600 &
kill -KILL $!
wait $! 2>/dev/null || echo "killed job: $?"
