#!/bin/bash
set -euo pipefail
sleep 600 &
child=$!
trap 'kill $child' EXIT
until [[ $(ps -o s=,comm= -p "$child") == "S sleep" ]]; do sleep 0.1; done

top -b -n 2 -d 0.1 -p "$child" | awk -v pid="$child" '
    /^Tasks:/ { print "tasks:", $2 }
    /^%Cpu/ { print "a line about CPUs" }
    /Mem :/ { print "has memory:", ($4 > 0) }
    $1 == pid { print $8, $12 }'
