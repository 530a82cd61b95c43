#!/bin/bash
# Fills the server, has it save in the background, and checks the file that it wrote.
set -euo pipefail
cd "$(dirname "$0")"
port=16379
cli() { redis-cli -h 127.0.0.1 -p "$port" "$@"; }

until [[ $(cli ping 2>/dev/null) == PONG ]]; do sleep 0.1; done
cli flushall
seq 1 5000 | sed 's/.*/SET key:& value:&/' | cli | uniq -c
redis-benchmark -h 127.0.0.1 -p "$port" -q -n 5000 -c 10 incr counter >/dev/null
echo "counter: $(cli get counter)"

cli bgsave
while [[ $(cli info persistence) == *rdb_bgsave_in_progress:1* ]]; do sleep 0.1; done
cli info persistence | grep rdb_last_bgsave_status
redis-check-rdb dump.rdb | grep 'keys read'
