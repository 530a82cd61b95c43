#!/bin/sh
# Installs what the tests need, runs them, and stays for a look around.
set -e
python3 -m pip install --quiet --disable-pip-version-check --target /tmp/packages plural
PYTHONPATH=/tmp/packages python3 -B -m unittest 2>results.txt
echo "The tests have passed."
exec sleep infinity
