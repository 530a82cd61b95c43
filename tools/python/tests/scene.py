"""What the tests, the leak check and the benchmark share."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sedge


def isolate(directory: Path) -> None:
    """Has Sedge keep all its files there."""
    for name in ["SEDGE_RUNTIME_DIR", "SEDGE_OVERLAY_DIR", "SEDGE_IMAGE_CACHE", "XDG_STATE_HOME"]:
        os.environ[name] = str(directory / name)
        (directory / name).mkdir()


def make_image(directory: Path, programs: list[str]) -> str:
    """The reference of a new image, which holds these of the host's programs and two users."""
    tree, store, image = directory / "tree", directory / "store", f"oci:{directory / 'layout'}"
    for name in ["bin", "etc", "tmp"]:
        (tree / name).mkdir(parents=True)
    (tree / "tmp").chmod(0o1777)
    (tree / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:70:71::/tmp:/bin/sh\n")
    for program in programs:
        path = shutil.copy(shutil.which(program) or program, tree / "bin")
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", path], text=True)):
            copy = tree / library.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
    sedge.Sandbox(root=tree, changes=store).close()
    subprocess.run(
        [sedge.executable(), "commit", store, "-o", image], check=True, capture_output=True
    )
    return image


def processes(with_zombies: bool = False) -> set[int]:
    """Those that descend from this one, and those that were started with its runtime directory."""
    mark = f"SEDGE_RUNTIME_DIR={os.environ['SEDGE_RUNTIME_DIR']}\0".encode()
    parents, found = {}, {os.getpid()}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (entry / "stat").read_bytes().split(b")")[-1].split()[:2]
            if with_zombies or state != b"Z":
                parents[int(entry.name)] = int(parent)
            if mark in (entry / "environ").read_bytes():
                found.add(int(entry.name))
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found - {os.getpid()}


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, "it has not come to pass"
        time.sleep(0.01)
