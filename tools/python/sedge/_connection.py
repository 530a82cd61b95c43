"""One request and its answer, over a socket that any number of threads or tasks may share."""

import socket
import threading
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._errors import SedgeError
from ._waiting import Waiting
from ._wire import Answer

T = TypeVar("T")
CHUNK = 1 << 18


class Connection:
    """In each direction one of its users waits for the socket, and the others wait for that one.

    A cancellation loses nothing. Any other exception, such as that of Ctrl-C, may have struck in
    the middle of a frame, and so breaks the request off.
    """

    def __init__(self, end: socket.socket, waiting: type[Waiting], answer: Answer) -> None:
        self.answer, self._socket, self._waiting = answer, end, waiting
        self._unsent: deque[memoryview] = deque()
        # By whether it is for writing: what ends the turn of the one who waits for the socket.
        self._turns: dict[bool, Waiting] = {}
        # It is never held while anyone waits.
        self._lock = threading.RLock()

    def _write_some(self) -> None:
        try:
            while self._unsent:
                sent = self._socket.send(self._unsent[0], socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                if rest := self._unsent.popleft()[sent:]:
                    self._unsent.appendleft(rest)
        except BlockingIOError:
            pass
        except ConnectionError:
            # A server that has stopped reading gives its reason in the answer.
            self._unsent.clear()

    def _read_some(self) -> None:
        if not self.answer.is_complete:
            with suppress(BlockingIOError):
                self.answer.feed(self._receive())

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(CHUNK, socket.MSG_DONTWAIT)
        except ConnectionError:
            return b""

    async def _until(self, found: Callable[[], T], to_write: bool) -> T:
        while True:
            own = None
            try:
                with self._lock:
                    if (value := found()) or (self.answer.is_complete and not to_write):
                        return value
                    if (other := self._turns.get(to_write)) is None:
                        own = self._turns[to_write] = self._waiting()
                if other:
                    await other.wait()
                    continue
                await self._waiting.ready(self._socket, to_write)
                with self._lock:
                    self._write_some() if to_write else self._read_some()
            except (CancelledError, GeneratorExit):
                raise
            except BaseException:
                self._break_off()
                raise
            finally:
                if own:
                    self._turns.pop(to_write, None)
                    own.set()

    def _break_off(self) -> None:
        with self._lock:
            self._unsent.clear()
            self.answer.fail(SedgeError("the command was killed, since its caller was interrupted"))
            self.hang_up()

    async def send(self, *frames: bytes) -> None:
        def is_sent() -> bool:
            if frames_left and not self.answer.is_complete:
                self._unsent.extend(frames_left)
                frames_left.clear()
                self._write_some()
            return not self._unsent

        frames_left = [memoryview(frame) for frame in frames]
        await self._until(is_sent, to_write=True)

    async def until(self, found: Callable[[], T]) -> T:
        """Reads until `found` gives something, or else gives what it does once all has come."""
        return await self._until(found, to_write=False)

    async def complete(self) -> Answer:
        await self.until(lambda: False)
        return self.answer

    def poll(self) -> None:
        """Takes in what has come, unless another is waiting to."""
        with self._lock, suppress(BlockingIOError):
            while not (self.answer.is_complete or False in self._turns):
                self.answer.feed(self._receive())

    def hang_up(self) -> None:
        """Tells the server that nothing more will come. That kills a command."""
        with self._lock, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    async def close(self) -> None:
        """Hangs up, and returns when the server has finished with the request."""
        try:
            self.hang_up()
            await self.complete()
            await self._until(lambda: not self._unsent, to_write=True)
            while self.answer.is_broken and not self._is_drained():
                await self._waiting.ready(self._socket, False)
        finally:
            with self._lock:
                if not self._turns:
                    self.answer.fail(SedgeError("the command was killed as it was closed"))
                    self._unsent.clear()
                    self._socket.close()

    def _is_drained(self) -> bool:
        with self._lock, suppress(BlockingIOError):
            return self._socket.fileno() < 0 or not self._receive()
        return False
