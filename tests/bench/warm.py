"""Warms up, snapshots itself if it can, and then answers.

The arguments are `torch`, or a heap's size in MiB and perhaps `touch` to read all of it. With
`make` it only writes the model that `torch` loads.
"""

import os
import sys

if sys.argv[1] in ("make", "torch"):
    import torch
    from torch import nn

    layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(3600, 512), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(512, 10))
    if sys.argv[1] == "make":
        torch.save(model.state_dict(), "model.pt")
        sys.exit()
    model.load_state_dict(torch.load("model.pt"))

    def answer() -> object:
        with torch.no_grad():
            return model(torch.linspace(0, 1, 3072).reshape(1, 3, 32, 32)).tolist()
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
