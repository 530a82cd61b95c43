"""Allocates, mostly asleep, until its input ends."""

import select
import sys


def hoard() -> bytearray:
    return bytearray(5_000_000)


print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.05)[0]:
    hoard()
hoard()
print("done")
