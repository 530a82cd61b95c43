"""Data-parallel training over gloo, for torchrun.

Each rank trains on its share of the seeded data, and the ranks average their gradients. Rank 0
prints the losses, which are the same on every run with the same number of ranks.
"""

import argparse

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

FEATURES, HIDDEN, CLASSES, SAMPLES, BATCH = 64, 512, 10, 4096, 64


def train(epochs: int) -> None:
    rank, size = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, FEATURES)
    labels = (inputs @ torch.randn(FEATURES, CLASSES)).argmax(dim=1)
    batches = list(
        zip(inputs[rank::size].split(BATCH), labels[rank::size].split(BATCH), strict=True)
    )
    layers = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for epoch in range(1, epochs + 1):
        total = torch.zeros(1)
        for batch, wanted in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(batch), wanted)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        distributed.all_reduce(total)
        if rank == 0:
            print(f"epoch {epoch}: loss {total.item() / size / len(batches):.6f}")

    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    copies = [torch.empty_like(weights) for _ in range(size)]
    distributed.all_gather(copies, weights)
    if rank == 0:
        print(f"{sum(map(weights.equal, copies))} of {size} ranks hold the same model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    epochs = parser.parse_args().epochs
    distributed.init_process_group("gloo")
    train(epochs)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
