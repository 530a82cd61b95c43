"""The exceptions."""

import functools
from typing import Any

from ._results import Result


class SedgeError(Exception):
    """Sedge has refused or failed. The text is its message."""


class SandboxEndedError(SedgeError):
    """The sandbox was closed, or was killed for a limit."""


class CommandError(SedgeError):
    """A command has failed under `check=True`."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result, errors = self.result, self.result.stderr[-2000:]
        text = errors if isinstance(errors, str) else errors.decode(errors="replace")
        how = f"with status {result.returncode} ({result.reason})"
        return f"{result.args!r} has ended {how}\n{text}".rstrip()


class FileError(SedgeError, OSError):
    """A file cannot be read or written. It is also the `OSError` that `open` would raise."""

    def __str__(self) -> str:
        return str(self.strerror)

    def __reduce__(self) -> tuple[Any, ...]:
        return file_error, (self.errno, self.strerror, self.filename)


@functools.cache
def _class_for(errno: int | None) -> type[FileError]:
    kind = type(OSError(errno, ""))
    return (
        FileError
        if kind is OSError
        else type("FileError", (FileError, kind), {"__module__": __name__})
    )


def file_error(errno: int | None, message: str, path: str) -> FileError:
    error = _class_for(errno)(message)
    error.errno, error.strerror, error.filename = errno, message, path
    return error
