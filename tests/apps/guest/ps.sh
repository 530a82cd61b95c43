#!/bin/bash
set -euo pipefail
sleep 600 &
child=$!
trap 'kill -KILL $child' EXIT
field() { ps -o "$1=" -p "$child" | xargs; }
until [[ $(field comm) == sleep && $(field s) == S ]]; do sleep 0.1; done

echo "arguments: $(field args)"
echo "threads: $(field nlwp)"
echo "ours: $(($(field ppid) == $$)) $(($(field uid) == UID))"
echo "has memory: $(($(field rss) > 0 && $(field vsz) >= $(field rss)))"
echo "started lately: $(($(field etimes) < 600))"
echo "listed: $(ps -e -o pid= | awk -v pid="$child" '$1 == pid' | wc -l)"
echo "found by pgrep: $(($(pgrep --parent $$ --exact sleep) == child))"
kill -STOP "$child"
until [[ $(field s) != S && $(field s) != R ]]; do sleep 0.1; done
echo "stopped: $(field s)"
