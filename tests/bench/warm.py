"""Warms up, snapshots itself if it can, and then answers.

The arguments are `torch`, or a heap's size in MiB and perhaps `touch` to read all of it.
"""

import os
import sys

if sys.argv[1] == "torch":
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 4))

    def answer() -> object:
        return model(torch.ones(256)).tolist()
else:
    heap = b"x" * (int(sys.argv[1]) << 20)

    def answer() -> object:
        return len(heap[::4096] if sys.argv[2:] == ["touch"] else heap[:1])


if os.path.exists("/dev/sedge/snapshot"):
    with open("/dev/sedge/snapshot") as device:
        if device.readline() == "saved\n":
            os._exit(0)
print(answer(), flush=True)
sys.stdin.read()
os._exit(0)
