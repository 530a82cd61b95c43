#!/usr/bin/env python3
"""Times a command against `subprocess.run`, and the life of a sandbox. It fails past a target."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scene import make_image

from sedge import AsyncSandbox, Sandbox

ROUNDS = 200
times: dict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times[name].append((time.perf_counter() - start) * 1000)


async def commands(image: str) -> None:
    with Sandbox() as plain, Sandbox(image=image) as box:
        async with AsyncSandbox(image=image) as twin:
            for _ in range(ROUNDS):
                with timed("subprocess.run"):
                    subprocess.run(["true"], check=True)
                with timed("run"):
                    plain.run(["true"], check=True)
                with timed("run, in an image"):
                    box.run(["true"], check=True)
                with timed("run, in an image, with asyncio"):
                    await twin.run(["true"], check=True)


def lives(image: str, work: str) -> None:
    for _ in range(ROUNDS):
        with timed("start"):
            box = Sandbox()
        box.close()
        with timed("start, an image"):
            box = Sandbox(image=image)
        box.close()
        with timed("start, an image with cow, memory and allow"):
            box = Sandbox(image=image, cow=[work], memory="1G", allow=["localhost:9"])
        with timed("write"):
            box.write("/tmp/note", b"hello")
        with timed("read"):
            box.read("/tmp/note")
        with timed("diff"):
            box.diff()
        with timed("fork"):
            copy = box.fork()
        copy.close()
        with timed("close"):
            box.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as work:
        os.environ["SEDGE_IMAGE_CACHE"] = f"{name}/images"
        image = make_image(Path(name), ["true"])
        asyncio.run(commands(image))
        lives(image, work)
    medians = {name: statistics.median(all) for name, all in times.items()}
    targets = {"run": medians["subprocess.run"] + 5, "start": 20}
    has_missed = False
    print(f"{'ms':44}{'median':>8}{'p90':>8}{'target':>8}")
    for name, median in medians.items():
        line = f"{name:44}{median:8.2f}{statistics.quantiles(times[name], n=10)[-1]:8.2f}"
        if target := targets.get(name.split(",")[0]):
            has_missed |= median >= target
            line += f"{target:8.2f}{'  missed' * (median >= target)}"
        print(line)
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
