#!/bin/bash
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
exec 7>held 8< <(true) 9</dev/null

lsof -w -n -P -a -p $$ -d cwd,txt,7-9 -F fatn | sed "1d; s|$work|WORK|; s|^n/usr/bin|n/bin|"
echo "holds the file: $(lsof -w -t held 7>&- | grep -c "^$$\$")"
