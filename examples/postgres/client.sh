#!/bin/bash
# Runs pgbench from four connections, and checks that its books balance.
set -euo pipefail
export PGHOST=127.0.0.1 PGPORT=15432 PGUSER=postgres

until pg_isready --quiet; do sleep 0.1; done
pgbench --initialize --quiet
pgbench --client 4 --transactions 100 | grep 'actually processed'
psql --no-psqlrc --tuples-only --no-align --command "
    SELECT 'history: ' || count(*) || ', balanced: '
        || (sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts))
    FROM pgbench_history"
