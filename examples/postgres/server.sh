#!/bin/bash
# Creates the cluster on first use, then becomes the server.
set -euo pipefail
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
[[ -d data ]] || "$bin/initdb" --pgdata data --username postgres --auth trust --no-locale --no-sync
exec "$bin/postgres" -D data -h 127.0.0.1 -p 15432 -c unix_socket_directories=
