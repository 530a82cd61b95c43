"""Runs one module of CPython's test suite, and reports each case as soon as it passes.

Reporting as it goes keeps the earlier results when the process crashes or hangs.
"""

import importlib
import os
import sys
import unittest
from collections.abc import Iterator


class Result(unittest.TextTestResult):
    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        os.write(1, f"\n--- PASS: {test.id()}\n".encode())


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from cases(test)
        # A network namespace does not contain VSOCK, which leads to the hypervisor.
        elif "VSOCK" not in test.id():
            yield test


def main() -> None:
    # No optional resources, such as the Internet.
    vars(importlib.import_module("test.support"))["use_resources"] = []
    module = unittest.defaultTestLoader.loadTestsFromName(f"test.{sys.argv[1]}")
    unittest.TextTestRunner(resultclass=Result).run(unittest.TestSuite(cases(module)))


if __name__ == "__main__":
    main()
