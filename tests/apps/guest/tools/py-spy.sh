#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
cat >waits.py <<'PYTHON'
import ctypes, time
def doze(seconds):
    print("ready", flush=True)
    time.sleep(seconds)
# A host with Yama would let only a parent look.
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
doze(100)
PYTHON
start python3 waits.py
until grep -q '^State:.S' /proc/$!/status; do sleep 0.05; done
"$here/packages/bin/py-spy" dump --locals --pid $! | grep -E 'waits.py:|seconds'
"$here/packages/bin/py-spy" dump --native --pid $! | grep -oE 'clock_nanosleep|doze'
kill $!
