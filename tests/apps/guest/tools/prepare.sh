# shellcheck shell=bash
# Each script starts here: in an empty directory, with `subject` built.
set -euo pipefail
here=$PWD
cd "$(mktemp -d)"
cp "$here/subject.c" .
cc -g -pthread -o subject subject.c

# Takes addresses and process ids out of a tool's output.
plain() {
    sed -E 's/0x[0-9a-f]+/ADDRESS/g; s/(LWP|[Pp]rocess|pid) [0-9]+/\1 ID/g'
}

# Starts a command, and waits until it has printed something. Its pid is then in $!.
start() {
    "$@" >started &
    until [[ -s started ]]; do sleep 0.05; done
}
