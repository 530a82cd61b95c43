#!/usr/bin/env python3
"""Times an image of 100,000 files: unpacking against umoci, and starting against `sedge exec`.

Run it as an ordinary user, with umoci and busybox-static installed:

    tests/bench/images.py target/release/sedge
"""

import io
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

FILES = 100_000
UNPACKS = 3
STARTS = 300


def make_image() -> None:
    """Sizes are spread as in a system's files, and the bytes compress about as well."""
    draw = random.Random(1)
    text = Path("/bin/busybox").read_bytes()
    with tarfile.open("layer.tar", "w") as layer:
        layer.add("/bin/busybox", "bin/true")
        for index in range(FILES):
            entry = tarfile.TarInfo(f"usr/share/{index // 2000}/{index // 20}/{index}")
            entry.size = min(int(draw.lognormvariate(7.5, 1.5)), len(text))
            start = draw.randrange(len(text) - entry.size + 1)
            layer.addfile(entry, io.BytesIO(text[start : start + entry.size]))
    for command in [
        "init --layout oci",
        "new --image oci:it",
        "raw add-layer --image oci:it layer.tar",
    ]:
        subprocess.run(["umoci", *command.split()], check=True)
    os.remove("layer.tar")


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def rounds(
    count: int, commands: dict[str, list[str]], before: Callable[[str], None] = lambda _: None
) -> dict[str, list[float]]:
    """Each command's times. The order changes from round to round."""
    times = {name: [] for name in commands}
    for turn in range(count):
        for name in sorted(commands, reverse=turn % 2 == 1):
            before(name)
            times[name].append(seconds(commands[name]))
    return times


def clear(name: str) -> None:
    shutil.rmtree(name, ignore_errors=True)
    os.sync()


def main(sedge: str) -> None:
    make_image()
    os.environ["SEDGE_IMAGE_CACHE"] = os.path.abspath("sedge")
    unpacks = {
        "sedge": [sedge, "image", "pull", "-q", "oci:oci:it"],
        "umoci": ["umoci", "unpack", "--rootless", "--image", "oci:it", "umoci"],
    }
    ours, theirs = map(statistics.median, rounds(UNPACKS, unpacks, clear).values())
    print(f"unpack: {ours:.1f} s, against umoci's {theirs:.1f} s: {ours / theirs:.2f}x")
    os.sync()
    for wall in [[], ["--insecure-without", "namespaces"]]:
        starts = {
            "image": [sedge, *wall, "exec", "--image", "oci:oci:it", "/bin/true"],
            "plain": [sedge, *wall, "exec", "/bin/busybox", "true"],
        }
        image, plain = rounds(STARTS, starts).values()
        more = statistics.quantiles([(a - b) * 1000 for a, b in zip(image, plain, strict=True)])
        print(
            f"start {'without' if wall else 'with'} namespaces: {more[1]:+.2f} ms",
            f"(quartiles {more[0]:+.2f} to {more[2]:+.2f})",
            f"against {statistics.median(plain) * 1000:.2f} ms",
        )


if __name__ == "__main__":
    binary = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as stage:
        os.chdir(stage)
        main(binary)
