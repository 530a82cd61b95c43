"""Uses the standard library, a child process and a file that the manifest does not list."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor


def main() -> None:
    with ThreadPoolExecutor(4) as pool:
        squares = list(pool.map(lambda number: number * number, range(5)))
    with tempfile.TemporaryFile("w+") as file:
        json.dump(squares, file)
        file.seek(0)
        print("squares:", file.read())
    print(
        "child:", subprocess.check_output([sys.executable, "-c", "print(6 * 7)"], text=True), end=""
    )
    try:
        with open("Makefile", encoding="utf-8"):
            print("Makefile: open")
    except PermissionError:
        print("Makefile: refused")


if __name__ == "__main__":
    main()
