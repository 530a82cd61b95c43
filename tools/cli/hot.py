#!/usr/bin/env python3
"""Writes hot.ld, from the functions that a release build runs to start and to fork.

Give it the result of `cargo build --release -p sedge`, since other features give other symbols.
Each process is traced with a breakpoint on every function. Build again afterwards.
"""

import argparse
import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIST = HERE / "hot.ld"
LOCK = f"{zlib.crc32((HERE.parent.parent / 'Cargo.lock').read_bytes()):08x}"
SCRIPT = """(:); /bin/true; echo "$(echo a | cat)" >/dev/null"""
SPAWN = "import subprocess; subprocess.run('/bin/true')"
WORKS = [("/bin/bash", "-c", SCRIPT), ("/usr/bin/python3", "-c", SPAWN)]
# The front, the supervisor, the reaper, the first process and the usher.
LAUNCHED = 5
# The instances of a generic function differ only in a hash, which changes with the compiler and the
# dependencies. So all of them are gathered, unless those that never run have more bytes than this.
SPARE_BYTES = 1024
# How many of the functions that run may lie in the wrong section before the list counts as stale.
TOLERANCE = 0.04

TRACEME, PEEKUSER, POKEUSER, CONT, SETOPTIONS = 0, 3, 6, 7, 0x4200
# Follow fork, vfork, clone and execve, and kill what is traced if this script ends.
OPTIONS = 2 | 4 | 8 | 16 | 1 << 20
EVENT_EXEC = 4
RIP = 128
WALL = 0x4000_0000

TEMPLATE = """/* Written by hot.py, for {compiler}, and Cargo.lock {lock}.
   Each page of Sedge that a process maps costs time in every fork and exit, so this gathers the
   code that commonly runs. A forked child inherits the page table entries of `.text.hot` alone. */
SECTIONS {{
  .text.hot : {{
    sedge_hot_code = .;
    *(.text.sedge_* .text.main .rodata.cst* .rodata.*sedge_libos* .rodata.*sedge_pal* \
.rodata.*btree*)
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
        self.sizes: dict[int, int] = {}
        symbols = re.findall(r"(?m)^ *\d+: (\w+) +(\w+) FUNC .* ((?:_ZN|_R)\S+)$", self.read("-s"))
        for address, size, name in symbols:
            self.names.setdefault(int(address, 16), []).append(name)
            self.sizes[int(address, 16)] = int(size, 0)
        if not self.names:
            sys.exit(f"{path} has no symbols")
        self.compiler = re.findall(r"rustc version \S+", self.read("-p.comment"))[0]
        self.code: dict[int, bytes] = {}

    def read(self, option: str) -> str:
        return subprocess.check_output(["readelf", "-W", option, self.path], text=True)

    def functions_in(self, section: str) -> set[int]:
        found = re.search(rf" {re.escape(section)} +PROGBITS +(\w+) \w+ (\w+)", self.read("-S"))
        start, size = (int(found[1], 16), int(found[2], 16)) if found else (0, 0)
        return {address for address in self.names if start <= address < start + size}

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
        if (front := os.fork()) == 0:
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
                if pid == front and os.waitstatus_to_exitcode(status) != 0:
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
                    # The reaper may be killed at any time, once the guest has ended.
                    with suppress(OSError), open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                        os.pwrite(memory.fileno(), self.code[address], rip)
                    ptrace(POKEUSER, pid, RIP, rip)
            ptrace(CONT, pid, 0, passed)

    def patterns(self, addresses: set[int]) -> set[str]:
        """Their sections' names."""
        spare: Counter[str] = Counter()
        for at in self.names.keys() - addresses:
            spare.update({unhashed(name): self.sizes[at] for name in self.names[at]})
        names = [name for at in addresses for name in self.names[at]]
        return {name if spare[unhashed(name)] > SPARE_BYTES else unhashed(name) for name in names}


def unhashed(name: str) -> str:
    return re.sub(r"(?<=17h)[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]+_|\.(llvm\.)?\d+$", "*", name)


def listing(patterns: set[str]) -> str:
    """A cold function's section is `.text.unlikely.NAME`."""
    return "\n".join(f"*(.text*.{name})" for name in sorted(patterns))


def profile(binary: Binary) -> tuple[set[int], set[int]]:
    """The functions that guests' processes run, and those that only a launch does."""
    example = (HERE.parent.parent / "examples/make/make.manifest").read_text()
    launch: set[int] = set()
    hot: set[int] = set()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for program, *arguments in WORKS:
            Path("hot.manifest").write_text(example.replace("/usr/bin/make", program))
            in_launcher, in_children = binary.trace(["run", "hot.manifest", *arguments])
            launch |= in_launcher
            hot |= in_children
    return hot, launch - hot


def write(binary: Binary, hot: set[int], launch: set[int]) -> None:
    lists = {"hot": binary.patterns(hot), "launch": binary.patterns(launch)}
    lists["generic"] = {unhashed(name) for name in lists["hot"]} - lists["hot"]
    listings = {key: listing(patterns) for key, patterns in lists.items()}
    LIST.write_text(TEMPLATE.format(compiler=binary.compiler, lock=LOCK, **listings))


def is_for_other_tools(binary: Binary) -> bool:
    """With the same dependencies, only another compiler or other flags change most hashes."""
    text = LIST.read_text()
    hashed = set(re.findall(r"_ZN\S+17h[0-9a-f]{16}E", text))
    known = {name for names in binary.names.values() for name in names}
    has_other_flags = f"Cargo.lock {LOCK}." in text and len(hashed & known) < len(hashed) / 2
    return has_other_flags or f"for {binary.compiler}," not in text


def check(binary: Binary, hot: set[int], launch: set[int]) -> None:
    """Judges where the linker has put the code that runs, whatever that code is called."""
    in_hot = binary.functions_in(".text.hot")
    gathered = in_hot | binary.functions_in(".text.launch")
    if is_for_other_tools(binary):
        print(f"{LIST.name} is for another compiler or other flags, so its hashes are not judged")
        patterns = re.findall(r"(?m)^\*\(\.text\*\.(.*)\)$", LIST.read_text())
        listed = set(map(unhashed, patterns))
        in_hot = gathered
        gathered = gathered | {at for at in launch if unhashed(binary.names[at][0]) in listed}
    is_stale = False
    for work, run, placed in ("fork and execve", hot, in_hot), ("a launch", launch, gathered):
        print(f"{work}: {len(run - placed)} of {len(run)} functions lie apart from the rest")
        is_stale |= not run or len(run - placed) > TOLERANCE * len(run)
    if is_stale:
        sys.exit(f"{LIST.name} is stale: run `{sys.argv[0]} {binary.path}`, and commit the result")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if it is stale")
    parser.add_argument("binary", type=Path, help="such as target/release/sedge")
    arguments = parser.parse_args()
    binary = Binary(arguments.binary.resolve())
    (check if arguments.check else write)(binary, *profile(binary))


if __name__ == "__main__":
    main()
