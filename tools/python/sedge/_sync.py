"""Sandboxes whose methods block. `_async.py` is the twin."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, AnyStr, Generic, Literal, overload

from ._options import (
    Callback,
    Command,
    Data,
    ForkSettings,
    RunOptions,
    Settings,
    SpawnOptions,
    StrPath,
)
from ._results import Change, Result
from ._session import Job, Session
from ._waiting import Blocking, finish
from ._wire import STDERR, STDOUT

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Process(Generic[AnyStr]):
    """A command that `Sandbox.spawn` has started. Leaving its `with` block kills it.

    Its output is kept until it is taken, so it never waits for a reader.
    """

    def __init__(self, job: Job) -> None:
        self._job = job

    def _lines(self, stream: bytes) -> Iterator[AnyStr]:
        while line := finish(self._job.read(stream, by_line=True)):
            yield line

    @property
    def stdout(self) -> Iterator[AnyStr]:
        """Its lines, as they come."""
        return self._lines(STDOUT)

    @property
    def stderr(self) -> Iterator[AnyStr]:
        """The same for its stderr."""
        return self._lines(STDERR)

    def read(self) -> AnyStr:
        """Waits for anything from its stdout, such as a prompt. It is empty at the end."""
        piece: AnyStr = finish(self._job.read(STDOUT, by_line=False))
        return piece

    def write(self, data: Data) -> None:
        """Adds to its input, and does not wait until that is read."""
        finish(self._job.write(data))

    def close_stdin(self) -> None:
        """Ends its input."""
        finish(self._job.close_stdin())

    def send_signal(self, number: int) -> None:
        """Signals its process group, unless it has ended."""
        finish(self._job.signal(number))

    def kill(self) -> None:
        """Kills it and its children, unless it has ended."""
        self.send_signal(signal.SIGKILL)

    def poll(self) -> int | None:
        """Its `returncode`, or `None` while it runs."""
        return self._job.poll()

    def wait(self) -> Result[AnyStr]:
        """Ends its input and waits for it. The result has the output that was not yet taken."""
        return finish(self._job.wait())

    def close(self) -> None:
        """Kills it unless it has ended, and returns when it is gone."""
        finish(self._job.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox:
    """A confined place in which commands run, and share files and a network of their own.

    With no argument it has the host's system directories read-only, a private `/tmp` and home, and
    no network. `Settings` lists the arguments. It ends with its `with` block, at `close`, and with
    this program. Any thread may use it.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._session = finish(Session.start(settings, Blocking))

    @property
    def id(self) -> str:
        """As `sedge ps` shows it."""
        return self._session.id

    @property
    def name(self) -> str:
        """As `sedge ps` shows it."""
        return self._session.name

    @overload
    def run(
        self,
        command: Command,
        *,
        text: Literal[False] = False,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[bytes]: ...
    @overload
    def run(
        self,
        command: Command,
        *,
        text: Literal[True],
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    def run(
        self,
        command: Command,
        *,
        text: bool = False,
        on_stdout: Callback = None,
        on_stderr: Callback = None,
        **options: Unpack[RunOptions],
    ) -> Result[Any]:
        """Runs a list of words, or a script for `/bin/sh`, to its end.

        `on_stdout` and `on_stderr` get each piece of output as it comes. With `text` that is `str`.
        `RunOptions` lists the other arguments. A timeout or any exception, such as that of Ctrl-C,
        kills the command and its children, and the sandbox goes on.
        """
        return finish(self._session.run(command, text, (on_stdout, on_stderr), options))

    @overload
    def spawn(
        self, command: Command, *, text: Literal[False] = False, **options: Unpack[SpawnOptions]
    ) -> Process[bytes]: ...
    @overload
    def spawn(
        self, command: Command, *, text: Literal[True], **options: Unpack[SpawnOptions]
    ) -> Process[str]: ...
    def spawn(
        self, command: Command, *, text: bool = False, **options: Unpack[SpawnOptions]
    ) -> Process[Any]:
        """Starts a command, to talk to it or to let it run beside others."""
        return Process(finish(self._session.spawn(command, text, options)))

    def read(self, path: StrPath) -> bytes:
        """The content of a regular file."""
        return finish(self._session.read(path))

    def write(self, path: StrPath, content: Data) -> None:
        """Makes a file with any directories that it lacks, or replaces its content."""
        finish(self._session.write(path, content))

    def diff(self) -> list[Change]:
        """What has been added, changed and removed in the image and the `cow` directories."""
        return finish(self._session.diff())

    def patch(self) -> bytes:
        """The changes in the `cow` directories, for `git apply`."""
        return finish(self._session.patch())

    def fork(self, **settings: Unpack[ForkSettings]) -> Self:
        """An independent copy, with the files and the processes in the background."""
        copy = object.__new__(type(self))
        copy._session = finish(self._session.fork(settings))
        return copy

    def close(self) -> None:
        """Kills every process in it, and returns once it is removed."""
        finish(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"
