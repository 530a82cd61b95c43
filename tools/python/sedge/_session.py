"""What a sandbox and a command do, for both `_sync.py` and `_async.py`."""

import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

from . import _wire as wire
from ._connection import Connection
from ._errors import CommandError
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
from ._results import Change, Result, change_from
from ._server import Link
from ._waiting import Waiting


class Session:
    """A sandbox that has started."""

    def __init__(self, link: Link, waiting: type[Waiting], about: Mapping[str, str]) -> None:
        self.id, self.name = about["id"], about["name"]
        self.jobs: set[Job] = set()
        self._link, self._waiting = link, waiting
        self._closing = Connection(link.socket, waiting, wire.Answer())
        self._is_told = threading.Lock()

    @classmethod
    async def start(cls, settings: Settings, waiting: type[Waiting]) -> "Session":
        request = wire.settings_request(settings, Settings)
        return await cls._open(Link.to_new_server(), request, waiting)

    async def fork(self, settings: ForkSettings) -> "Session":
        request = wire.request("fork") + wire.settings_request(settings, ForkSettings)
        return await self._open(self._link.branch(), request, self._waiting)

    @classmethod
    async def _open(cls, link: Link, request: bytes, waiting: type[Waiting]) -> "Session":
        try:
            connection = Connection(link.socket, waiting, wire.Answer())
            await connection.send(request)
            return cls(link, waiting, (await connection.complete()).value())
        except BaseException:
            link.abandon()
            raise

    def connect(self, answer: wire.Answer) -> Connection:
        return Connection(self._link.connect(), self._waiting, answer)

    async def _ask(self, *frames: bytes, path: StrPath | None = None) -> wire.Answer:
        with self._link.connect() as end:
            connection = Connection(end, self._waiting, wire.Answer(path=path))
            await connection.send(*frames)
            return await connection.complete()

    async def run(
        self, command: Command, text: bool, callbacks: tuple[Callback, Callback], given: RunOptions
    ) -> Result[Any]:
        stdin, check, options = wire.split_options(given)
        job = Job(self, command, wire.Answer(text, callbacks=callbacks), options, stdin)
        try:
            await job.begin()
            calls = job.connection.answer.calls
            while await job.connection.until(lambda: len(calls)):
                callback, piece = calls.popleft()
                if inspect.isawaitable(outcome := callback(piece)):
                    await outcome
        finally:
            await job.close()
        result = job.result()
        if check and (result.returncode or result.reason != "exit"):
            raise CommandError(result)
        return result

    async def spawn(self, command: Command, text: bool, options: SpawnOptions) -> "Job":
        answer = wire.Answer(text)
        job = Job(self, command, answer, options, None)
        try:
            await job.begin()
            if not await job.connection.until(lambda: answer.has_started):
                answer.value()
        except BaseException:
            await job.close()
            raise
        return job

    async def read(self, path: StrPath) -> bytes:
        return (await self._ask(wire.file_request("read", path), path=path)).content()

    async def write(self, path: StrPath, content: Data) -> None:
        frames = wire.file_request("write", path), wire.frame(wire.INPUT, content)
        (await self._ask(*frames, path=path)).value()

    async def diff(self) -> list[Change]:
        return [change_from(*it) for it in (await self._ask(wire.request("diff"))).value()]

    async def patch(self) -> bytes:
        return (await self._ask(wire.request("patch"))).content()

    async def close(self) -> None:
        if not self._link.begin_closing():
            return
        try:
            await self._closing.complete()
            for job in list(self.jobs):
                await job.close()
        finally:
            self._link.close()
        if self._is_told.acquire(blocking=False):
            self._closing.answer.value()


class Job:
    """A command. Its sandbox keeps it until it has been closed, so that it goes on unheld."""

    def __init__(
        self,
        session: Session,
        command: Command,
        answer: wire.Answer,
        options: SpawnOptions,
        stdin: Data | None,
    ) -> None:
        """`stdin` is all its input, unless it is `None`."""
        self.args = wire.words_of(command)
        self._request = wire.run_request(self.args, options, stdin)
        self._session = session
        self.connection = session.connect(answer)
        session.jobs.add(self)

    async def begin(self) -> None:
        request, self._request = self._request, []
        await self.connection.send(*request)

    async def _take(self, take: Callable[[], Any]) -> Any:
        try:
            return await self.connection.until(take)
        finally:
            if self.connection.answer.is_complete:
                await self.close()

    async def read(self, stream: bytes, by_line: bool) -> Any:
        """Empty at the end."""
        output = self.connection.answer.outputs[stream]
        return await self._take(output.take_line if by_line else output.take_all)

    async def write(self, data: Data) -> None:
        if len(data):
            await self.connection.send(wire.frame(wire.INPUT, data))

    async def close_stdin(self) -> None:
        await self.connection.send(wire.frame(wire.INPUT))

    async def signal(self, number: int) -> None:
        await self.connection.send(wire.signal_frame(number))

    def poll(self) -> int | None:
        self.connection.poll()
        answer = self.connection.answer
        return int(answer.value()["returncode"]) if answer.is_complete else None

    async def wait(self) -> Result[Any]:
        await self.close_stdin()
        await self._take(lambda: False)
        return self.result()

    def result(self) -> Result[Any]:
        return self.connection.answer.result(self.args)

    async def close(self) -> None:
        try:
            await self.connection.close()
        finally:
            self._session.jobs.discard(self)
