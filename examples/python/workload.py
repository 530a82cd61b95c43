"""Uses the parts of Python that lean on the kernel, and prints results that never vary."""

import ctypes
import hashlib
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import FrameType


def digest(seed: int) -> str:
    return hashlib.sha256(bytes([seed]) * 4_000_000).hexdigest()[:8]


def threads() -> None:
    with ThreadPoolExecutor(4) as pool:
        print("threads:", *pool.map(digest, range(8)))


def database() -> None:
    with tempfile.TemporaryDirectory() as home, closing(sqlite3.connect(f"{home}/db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE squares (n, square)")
        db.executemany("INSERT INTO squares VALUES (?, ?)", ((n, n * n) for n in range(1000)))
        db.commit()
        print("sqlite3:", *db.execute("SELECT count(*), sum(square) FROM squares").fetchone())


def foreign_calls() -> None:
    libc = ctypes.CDLL(None)
    pointer = ctypes.POINTER(ctypes.c_int)
    compare = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
    numbers = (ctypes.c_int * 5)(4, 1, 5, 3, 2)
    libc.qsort(numbers, len(numbers), ctypes.sizeof(ctypes.c_int), compare)
    print("ctypes:", list(numbers), libc.getpid() == os.getpid())


def signals() -> None:
    def announce(number: int, _frame: FrameType | None) -> None:
        print("signal:", signal.Signals(number).name)

    def expire(_number: int, _frame: FrameType | None) -> None:
        raise TimeoutError

    signal.signal(signal.SIGUSR1, announce)
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        time.sleep(600)
    except TimeoutError:
        print("signal: SIGALRM ended the sleep")


def child() -> None:
    answer = subprocess.check_output([sys.executable, "-c", "print(6 * 7)"], text=True)
    print("child:", answer.strip())


if __name__ == "__main__":
    threads()
    database()
    foreign_calls()
    signals()
    child()
