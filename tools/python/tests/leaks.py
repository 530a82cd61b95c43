#!/usr/bin/env python3
"""Makes, uses and closes sandboxes in a row, and fails if they leave anything behind.

tools/python/tests/leaks.py [COUNT]
"""

import asyncio
import ctypes
import os
import sys
import tempfile
import threading
from pathlib import Path

from scene import isolate, make_image, processes

from sedge import AsyncSandbox, Sandbox

PR_SET_CHILD_SUBREAPER = 36
# The names that the cgroups of these sandboxes would have. Other programs may have their own.
ours: set[str] = set()


def held(directory: Path) -> dict[str, set[object]]:
    # Under version 2, Sedge makes them beside its caller's, or in the root if that is the caller's.
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    place = Path("/sys/fs/cgroup", os.path.dirname(own))
    return {
        "fds": set(os.listdir("/proc/self/fd")),
        "threads": set(threading.enumerate()),
        "processes": set(processes(with_zombies=True)),
        "files": set(directory.rglob("*")),
        "cgroups": {it for it in place.glob("sedge-*") if it.name in ours},
        "mounts": set(Path("/proc/self/mounts").read_text().splitlines()),
    }


def note(box: Sandbox | AsyncSandbox) -> None:
    ours.add(f"sedge-{box.id}")


def use(image: str, work: Path, number: int) -> None:
    """Each way of ending comes in its turn."""
    box = Sandbox(image=image, cow=[work], memory="1G", allow=["localhost:9"])
    note(box)
    box.write(work / "note", str(number))
    assert box.run(["cat", work / "note"]).stdout == b"%d" % number
    match number % 5:
        case 0:
            with box.fork() as copy:
                note(copy)
                assert [change.path for change in copy.diff()] == [str(work / "note")]
        case 1:
            assert box.run("sleep 100 & sleep 100", timeout=0.01).reason == "timeout"
        case 2:
            box.spawn(["sleep", "100"])
        case 3:
            asyncio.run(use_twin(image))
        case 4:
            # It is only collected.
            return
    box.close()


async def use_twin(image: str) -> None:
    async with AsyncSandbox(image=image) as box:
        await box.run("sleep 100 &", check=True)


def leaked(directory: Path, image: str, count: int) -> dict[str, set[object]]:
    """What `count` sandboxes leave. Sedge's files lie in `directory`."""
    work = Path(tempfile.mkdtemp(dir=directory))
    # The first makes the directories that all share.
    use(image, work, 0)
    before = held(directory)
    for number in range(count):
        use(image, work, number)
    return {kind: new for kind, now in held(directory).items() if (new := now - before[kind])}


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    # An orphan then comes here, where it shows.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        isolate(directory)
        image = make_image(directory, ["sh", "cat", "sleep"])
        left = leaked(directory, image, count)
    print(f"{count} sandboxes have left {left or 'no fd, thread, process, file, cgroup or mount'}")
    sys.exit(bool(left))


if __name__ == "__main__":
    main()
