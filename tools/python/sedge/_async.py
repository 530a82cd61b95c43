"""Sandboxes for asyncio. `_sync.py` is the twin, and describes each method."""

from __future__ import annotations

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, AnyStr, Generic, Literal, TypeVar, overload

from ._errors import SedgeError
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
from ._waiting import Yielding
from ._wire import STDERR, STDOUT

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Inner = TypeVar("Inner", Job, Session)


class _Resource(Generic[Inner]):
    """What starts when it is first awaited or entered, and is closed by `async with`."""

    def __init__(self, start: Callable[[], Awaitable[Inner]]) -> None:
        self._start: Callable[[], Awaitable[Inner]] | None = start
        self._started: Inner | None = None

    @property
    def _inner(self) -> Inner:
        if self._started is None:
            name = type(self).__name__
            raise SedgeError(f"this {name} has not started; await it, or use `async with`")
        return self._started

    async def __aenter__(self) -> Self:
        start, self._start = self._start, None
        self._started = await start() if start else self._inner
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Kills it unless it has ended, and returns when it is gone."""
        if self._started is not None:
            await self._started.close()


class AsyncProcess(_Resource[Job], Generic[AnyStr]):
    """The twin of `Process`. A cancelled read or wait leaves it running, and loses no output."""

    async def _lines(self, stream: bytes) -> AsyncIterator[AnyStr]:
        while line := await self._inner.read(stream, by_line=True):
            yield line

    @property
    def stdout(self) -> AsyncIterator[AnyStr]:
        return self._lines(STDOUT)

    @property
    def stderr(self) -> AsyncIterator[AnyStr]:
        return self._lines(STDERR)

    async def read(self) -> AnyStr:
        piece: AnyStr = await self._inner.read(STDOUT, by_line=False)
        return piece

    async def write(self, data: Data) -> None:
        await self._inner.write(data)

    async def close_stdin(self) -> None:
        await self._inner.close_stdin()

    async def send_signal(self, number: int) -> None:
        await self._inner.signal(number)

    async def kill(self) -> None:
        await self.send_signal(signal.SIGKILL)

    def poll(self) -> int | None:
        return self._inner.poll()

    async def wait(self) -> Result[AnyStr]:
        return await self._inner.wait()


class AsyncSandbox(_Resource[Session]):
    """The twin of `Sandbox`. Await it or use `async with`, as for what `spawn` and `fork` give."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        super().__init__(lambda: Session.start(settings, Yielding))

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def name(self) -> str:
        return self._inner.name

    @overload
    async def run(
        self,
        command: Command,
        *,
        text: Literal[False] = False,
        on_stdout: Callable[[bytes], object] | None = None,
        on_stderr: Callable[[bytes], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[bytes]: ...
    @overload
    async def run(
        self,
        command: Command,
        *,
        text: Literal[True],
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[str]: ...
    async def run(
        self,
        command: Command,
        *,
        text: bool = False,
        on_stdout: Callback = None,
        on_stderr: Callback = None,
        **options: Unpack[RunOptions],
    ) -> Result[Any]:
        """A callback may be a coroutine function. Cancelling kills the command."""
        return await self._inner.run(command, text, (on_stdout, on_stderr), options)

    @overload
    def spawn(
        self, command: Command, *, text: Literal[False] = False, **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[bytes]: ...
    @overload
    def spawn(
        self, command: Command, *, text: Literal[True], **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[str]: ...
    def spawn(
        self, command: Command, *, text: bool = False, **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[Any]:
        return AsyncProcess(lambda: self._inner.spawn(command, text, options))

    async def read(self, path: StrPath) -> bytes:
        return await self._inner.read(path)

    async def write(self, path: StrPath, content: Data) -> None:
        await self._inner.write(path, content)

    async def diff(self) -> list[Change]:
        return await self._inner.diff()

    async def patch(self) -> bytes:
        return await self._inner.patch()

    def fork(self, **settings: Unpack[ForkSettings]) -> Self:
        copy = object.__new__(type(self))
        _Resource.__init__(copy, lambda: self._inner.fork(settings))
        return copy
