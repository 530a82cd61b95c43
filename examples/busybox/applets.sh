#!/bin/sh
# Runs BusyBox applets through links that it installs in a scratch directory.
set -eu
work=$(/bin/busybox mktemp -d)
trap '/bin/busybox rm -rf "$work"' EXIT
cd "$work"
/bin/busybox mkdir bin
/bin/busybox --install -s bin
export PATH="$work/bin"

mkdir -p tree/a/b
seq 1 2000 >tree/a/numbers
ln -s ../numbers tree/a/b/link
ln tree/a/numbers tree/hard
chmod 640 tree/hard
stat -c '%n %s %h %a' tree/a/numbers
tar czf tree.tar.gz tree
rm -r tree
tar xzf tree.tar.gz
find tree | sort
grep 7 tree/a/b/link | sed 's/7/0/' | awk '{ sum += $1 } END { print "sum", sum }'
dd if=/dev/zero bs=4096 count=64 2>/dev/null | sha256sum
