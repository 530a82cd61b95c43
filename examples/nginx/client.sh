#!/bin/bash
# Fetches files, changes the configuration and reloads it.
set -euo pipefail
cd "$(dirname "$0")"
# The pid file holds the guest's pid, which means nothing out here, so `nginx -s` will not do.
server=${1:?usage: client.sh PID, where PID is the process that runs the server}
url=http://127.0.0.1:18080
get() { curl --silent --fail --noproxy '*' "$@"; }

until get "$url/"; do sleep 0.1; done
seq 1 500000 >temp/large
get "$url/temp/large" | cmp - temp/large
get --parallel --no-progress-meter "$url/?[1-200]" | uniq -c

trap 'rm -f temp/added.conf' EXIT
echo "location /added { return 200 reloaded; }" >temp/added.conf
kill -HUP "$server"
until get "$url/added"; do sleep 0.1; done
echo
