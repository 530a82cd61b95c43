#!/usr/bin/env python3
"""Writes hot.ld, from the functions that a release build runs to start and to fork.

Usage: tools/hot.py target/release/sedge

Each process is traced with a breakpoint on every function. Build again afterwards. A list that has
aged only costs page faults.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPT = """(:); /bin/true; echo "$(echo a | cat)" >/dev/null"""
SPAWN = "import subprocess; subprocess.run('/bin/true')"
WORKS = [("/bin/bash", "-c", SCRIPT), ("/usr/bin/python3", "-c", SPAWN)]
# The front, the supervisor, the reaper and the first process.
LAUNCHED = 4

TRACEME, PEEKUSER, POKEUSER, CONT, SETOPTIONS = 0, 3, 6, 7, 0x4200
# Follow fork, vfork, clone and execve, and kill what is traced if this script ends.
OPTIONS = 2 | 4 | 8 | 16 | 1 << 20
EVENT_EXEC = 4
RIP = 128
WALL = 0x4000_0000

TEMPLATE = """/* Written by hot.py. Each page of Sedge that a process maps costs time in every
   fork and exit, so this gathers the code that commonly runs. A forked child inherits the page
   table entries of `.text.hot` alone. */
SECTIONS {{
  .text.hot : {{
    sedge_hot_code = .;
    *(.text.sedge_* .rodata.cst* .rodata.*sedge_libos* .rodata.*sedge_pal*)
{hot}
    sedge_hot_code_end = .;
  }}
  .text.launch : {{
{launch}
    /* Another compiler gives the instances of generic functions other hashes. */
{generic}
  }}
}} INSERT BEFORE .text;
"""

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


class Binary:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: dict[int, list[str]] = {}
        for line in subprocess.check_output(["readelf", "-sW", path], text=True).splitlines():
            if found := re.match(r" *\d+: (\w+) +\w+ FUNC .* (_ZN\S+|_R\S+)$", line):
                self.names.setdefault(int(found[1], 16), []).append(found[2])
        self.code: dict[int, bytes] = {}

    def arm(self, pid: int) -> int:
        """Sets every breakpoint, and gives the address of the image."""
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        base = int(next(line for line in maps if line.endswith(str(self.path))).split("-")[0], 16)
        first = min(self.names)
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            text = bytearray(os.pread(memory.fileno(), max(self.names) + 1 - first, base + first))
            for address in self.names:
                self.code.setdefault(address, bytes([text[address - first]]))
                text[address - first] = 0xCC
            os.pwrite(memory.fileno(), text, base + first)
        return base

    def trace(self, arguments: list[str]) -> tuple[set[int], set[int]]:
        """The functions that run in the launcher's processes, and in those the guest starts."""
        if os.fork() == 0:
            ptrace(TRACEME, 0, 0, 0)
            os.execv(self.path, [str(self.path), *arguments])
        bases: dict[int, int] = {}
        run: tuple[set[int], set[int]] = set(), set()
        while True:
            try:
                pid, status = os.waitpid(-1, WALL)
            except ChildProcessError:
                return run
            if not os.WIFSTOPPED(status):
                if os.waitstatus_to_exitcode(status) != 0:
                    sys.exit(f"{arguments} has failed")
                continue
            passed = os.WSTOPSIG(status)
            if pid not in bases or status >> 16 == EVENT_EXEC:
                ptrace(SETOPTIONS, pid, 0, OPTIONS)
                bases[pid], passed = self.arm(pid), 0
            elif passed == signal.SIGTRAP:
                rip, passed = ptrace(PEEKUSER, pid, RIP, 0) - 1, 0
                if status >> 16 == 0 and (address := rip - bases[pid]) in self.names:
                    run[list(bases).index(pid) >= LAUNCHED].add(address)
                    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                        os.pwrite(memory.fileno(), self.code[address], rip)
                    ptrace(POKEUSER, pid, RIP, rip)
            ptrace(CONT, pid, 0, passed)

    def patterns(self, addresses: set[int]) -> set[str]:
        """Their sections' names. A hash stays only where it tells one instance from others."""
        others = {unhashed(name) for at in self.names.keys() - addresses for name in self.names[at]}
        names = [name for at in addresses for name in self.names[at]]
        return {name if unhashed(name) in others else unhashed(name) for name in names}


def unhashed(name: str) -> str:
    return re.sub(r"(?<=17h)[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]+_|\.(llvm\.)?\d+$", "*", name)


def listing(patterns: set[str]) -> str:
    """A cold function's section is `.text.unlikely.NAME`."""
    return "\n".join(f"*(.text*.{name})" for name in sorted(patterns))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    binary = Binary(Path(sys.argv[1]).resolve())
    example = (HERE.parent / "examples/make/make.manifest").read_text()
    launch: set[int] = set()
    hot: set[int] = set()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for program, *arguments in WORKS:
            Path("hot.manifest").write_text(example.replace("/usr/bin/make", program))
            in_launcher, in_children = binary.trace(["run", "hot.manifest", *arguments])
            launch |= in_launcher
            hot |= in_children
    lists = {"hot": binary.patterns(hot), "launch": binary.patterns(launch - hot)}
    lists["generic"] = {unhashed(name) for name in lists["hot"]} - lists["hot"]
    text = TEMPLATE.format_map({key: listing(patterns) for key, patterns in lists.items()})
    (HERE / "hot.ld").write_text(text)


if __name__ == "__main__":
    main()
