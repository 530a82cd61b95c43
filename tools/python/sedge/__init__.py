"""Sandboxes for Linux programs, with no root and no daemon.

>>> from sedge import Sandbox
>>> with Sandbox() as box:
...     box.run(["echo", "hello"]).stdout
b'hello\\n'
"""

from ._async import AsyncProcess, AsyncSandbox
from ._errors import CommandError, FileError, SandboxEndedError, SedgeError
from ._executable import executable
from ._options import ForkSettings, RunOptions, Settings, SpawnOptions
from ._results import Change, Reason, Result
from ._sync import Process, Sandbox

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Change",
    "CommandError",
    "FileError",
    "ForkSettings",
    "Process",
    "Reason",
    "Result",
    "RunOptions",
    "Sandbox",
    "SandboxEndedError",
    "SedgeError",
    "Settings",
    "SpawnOptions",
    "executable",
]
