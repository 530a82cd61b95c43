"""Tasks and actors on both nodes of a Ray cluster: job.py HEAD_IP:PORT.

The arrays are large enough to go through the object store, which each node keeps in shared memory.
"""

import sys
from pathlib import Path
from typing import TypeAlias

import numpy as np
import ray
from numpy.typing import NDArray

NODES = ("head", "worker")
ARRAYS, LENGTH, CALLS = 40, 1 << 19, 1000

Array: TypeAlias = NDArray[np.int64]


def is_in_shared_memory(array: Array) -> bool:
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return "/dev/shm/plasma" in line
    return False


def scale(array: Array, factor: int) -> Array:
    return array * factor % 1009


class Tally:
    def __init__(self) -> None:
        self.total = 0
        self.shared = 0

    def add(self, number: int) -> None:
        self.total += number

    def add_array(self, array: Array) -> None:
        self.total += int(array.sum())
        self.shared += is_in_shared_memory(array)

    def report(self) -> tuple[str, str]:
        text = f"total {self.total}, {self.shared} arrays read in shared memory"
        return ray.get_runtime_context().get_node_id(), text


def main() -> None:
    ray.init(address=sys.argv[1], log_to_driver=False)
    tasks = [ray.remote(resources={node: 1})(scale) for node in NODES]
    tallies = [ray.remote(num_cpus=0, resources={node: 1})(Tally).remote() for node in NODES]
    source = ray.put(np.arange(LENGTH, dtype=np.int64))
    calls = []
    for factor in range(ARRAYS):
        # Each result is made on one node, and read on both.
        scaled = tasks[factor % len(tasks)].remote(source, factor)
        calls += [tally.add_array.remote(scaled) for tally in tallies]
    calls += [tally.add.remote(number) for number in range(CALLS) for tally in tallies]
    ray.get(calls)
    reports = ray.get([tally.report.remote() for tally in tallies])
    for node, (_, text) in zip(NODES, reports, strict=True):
        print(f"{node}: {text}")
    print(f"the actors ran on {len({node for node, _ in reports})} nodes")


if __name__ == "__main__":
    main()
