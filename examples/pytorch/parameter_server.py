"""A parameter server over PyTorch RPC.

Rank 0 holds the model. Rank 1 loads batches in worker processes, has rank 0 run the forward
pass, and sends gradients back with distributed autograd. All data is seeded, so the losses on
stdout are the same on every run.
"""

import argparse
import os
import sys
import tempfile
import time

import torch
from torch import multiprocessing, nn
from torch.distributed import autograd, rpc
from torch.distributed.optim import DistributedOptimizer
from torch.utils.data import DataLoader, TensorDataset

NAMES = ("server", "trainer")
FEATURES, CLASSES, SAMPLES, BATCH = 64, 10, 2048, 64


class Server:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, CLASSES))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.model(inputs)

    def parameters(self) -> list[rpc.RRef]:
        return [rpc.RRef(parameter) for parameter in self.model.parameters()]


def batches() -> DataLoader:
    random = torch.Generator().manual_seed(1)
    inputs = torch.randn(SAMPLES, FEATURES, generator=random)
    labels = (inputs @ torch.randn(FEATURES, CLASSES, generator=random)).argmax(dim=1)
    return DataLoader(
        TensorDataset(inputs, labels),
        batch_size=BATCH,
        shuffle=True,
        generator=random,
        num_workers=2,
        persistent_workers=True,
    )


def train(epochs: int) -> None:
    server = rpc.remote("server", Server)
    optimizer = DistributedOptimizer(torch.optim.SGD, server.rpc_sync().parameters(), lr=0.2)
    loader = batches()
    durations = []
    for epoch in range(1, epochs + 1):
        start, total = time.perf_counter(), 0.0
        for inputs, labels in loader:
            with autograd.context() as context:
                loss = nn.functional.cross_entropy(server.rpc_sync().forward(inputs), labels)
                autograd.backward(context, [loss])
                optimizer.step(context)
            total += loss.item()
        durations.append((time.perf_counter() - start) / len(loader))
        print(f"epoch {epoch}: loss {total / len(loader):.6f}", flush=True)
    # The first epoch also starts the loader's workers.
    steady = durations[1:] or durations
    print(f"seconds per step: {sum(steady) / len(steady):.6f}", file=sys.stderr)


def run(rank: int, rendezvous: str, epochs: int) -> None:
    torch.set_num_threads(1)
    url = rendezvous if "://" in rendezvous else f"file://{os.path.abspath(rendezvous)}"
    options = rpc.TensorPipeRpcBackendOptions(init_method=url, rpc_timeout=300)
    rpc.init_rpc(NAMES[rank], rank=rank, world_size=len(NAMES), rpc_backend_options=options)
    if NAMES[rank] == "trainer":
        train(epochs)
    rpc.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, choices=(0, 1), help="run one rank (default: both)")
    parser.add_argument(
        "--rendezvous",
        help="where the ranks meet: a new file that both can reach, or tcp://HOST:PORT, "
        "for which PyTorch listens on every interface",
    )
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if args.rank is None:
        with tempfile.TemporaryDirectory() as scratch:
            rendezvous = args.rendezvous or f"{scratch}/rendezvous"
            multiprocessing.spawn(run, args=(rendezvous, args.epochs), nprocs=len(NAMES))
    elif args.rendezvous:
        run(args.rank, args.rendezvous, args.epochs)
    else:
        parser.error("--rank needs --rendezvous")


if __name__ == "__main__":
    main()
