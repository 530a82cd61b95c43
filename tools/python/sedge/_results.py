"""What a sandbox gives back."""

import json
import os
from dataclasses import dataclass, field
from typing import Any, AnyStr, Generic, Literal

Reason = Literal[
    "exit",
    "signal",
    "timeout",
    "max_output",
    "closed",
    "error",
    "memory",
    "time",
    "cpus",
    "processes",
    "overlay_size",
]


@dataclass(frozen=True)
class Result(Generic[AnyStr]):
    """How a command has ended."""

    args: list[str]
    returncode: int
    """The exit status, or `-N` if signal N ended it."""
    stdout: AnyStr
    stderr: AnyStr
    reason: Reason
    """`exit`, `signal`, or what Sedge has killed it for."""


@dataclass(frozen=True, repr=False)
class Change:
    """A name that differs from the image or the host's directory. It prints as in `sedge diff`."""

    change: Literal["added", "changed", "removed"]
    path: str
    """In the sandbox."""
    host_path: str | None
    """`None` in an image."""
    details: dict[str, Any] = field(compare=False)
    """Its whole object of `sedge diff --json`."""
    _line: str = field(compare=False)

    def __str__(self) -> str:
        return self._line

    def __repr__(self) -> str:
        return f"Change({self.change!r}, {self.path!r})"


def change_from(line: str, listed: str) -> Change:
    details = json.loads(listed)

    def path(key: str) -> Any:
        raw = details.get(f"{key}_bytes")
        return os.fsdecode(bytes(raw)) if raw else details.get(key)

    return Change(details["change"], path("path"), path("host_path"), details, line)
