"""The frames of `sedge --serve-sandbox`, with no I/O. Its side is `tools/cli/src/sandbox`."""

import codecs
import json
import logging
import math
import operator
import os
import signal
import struct
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ._errors import SandboxEndedError, SedgeError, file_error
from ._options import Callback, Command, Data, RunOptions, SpawnOptions, StrPath
from ._results import Result

REQUEST, INPUT, SIGNAL = b"r", b"i", b"s"
STARTED, STDOUT, STDERR, NOTICE, DONE, FAILED = b"b", b"o", b"e", b"n", b"d", b"f"
HEAD = struct.Struct("<cQ")

T = TypeVar("T")

log = logging.getLogger("sedge")


def frame(kind: bytes, content: Data = b"") -> bytes:
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    view = memoryview(content)
    return b"".join([HEAD.pack(kind, view.nbytes), view])


def _finite(key: str, value: T) -> T:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{key} cannot be {value}; leave it out for no limit")
    return value


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r} is no text, path, number, list or mapping")


def request(content: object) -> bytes:
    return frame(REQUEST, json.dumps(content, default=_plain))


def _word(text: StrPath | bytes) -> object:
    """As serde takes an `OsString`."""
    return {"Unix": list(os.fsencode(text))}


def _check_keys(given: Mapping[str, object], known: type) -> None:
    for key in given.keys() - known.__required_keys__ - known.__optional_keys__:  # type: ignore[attr-defined]
        raise TypeError(f"unexpected keyword argument {key!r}")


def settings_request(given: Mapping[str, object], known: type) -> bytes:
    _check_keys(given, known)
    settings = {key: value for key, value in given.items() if value is not None}
    for key, value in settings.items():
        _finite(key, value)
        if key == "timeout" and isinstance(value, int | float):
            settings[key] = f"{math.ceil(value * 1000)}ms"
        elif key in ("memory", "overlay_size", "user") and isinstance(value, int):
            settings[key] = str(value)
    return request(settings)


def file_request(verb: str, path: StrPath) -> bytes:
    return request({verb: _word(path)})


def words_of(command: Command) -> list[str]:
    if isinstance(command, str):
        return ["/bin/sh", "-c", command]
    if isinstance(command, bytes | os.PathLike):
        raise TypeError(f"a command is a list of words or a str for the shell, and not {command!r}")
    return [os.fsdecode(word) for word in command]


def run_request(words: list[str], options: SpawnOptions, stdin: Data | None) -> list[bytes]:
    """With all of the command's input, unless that is `None`."""
    _check_keys(options, SpawnOptions)
    cwd, env, user = options.get("cwd"), options.get("env") or {}, options.get("user")
    run = {
        "words": [_word(word) for word in words],
        "env": [[_word(name), _word(value)] for name, value in env.items()],
        "cwd": None if cwd is None else _word(cwd),
        "user": None if user is None else str(user),
        "timeout": None
        if (it := options.get("timeout")) is None
        else _finite("timeout", float(it)),
        "max_output": None if (it := options.get("max_output")) is None else operator.index(it),
    }
    inputs = [] if stdin is None else [stdin, b""] if len(stdin) else [b""]
    return [request({"run": run}), *(frame(INPUT, piece) for piece in inputs)]


def signal_frame(number: int) -> bytes:
    if not 0 < number < signal.NSIG:
        raise ValueError(f"{number} is no signal")
    return frame(SIGNAL, bytes([number]))


def split_options(options: RunOptions) -> tuple[Data, bool, SpawnOptions]:
    """The input, whether to check, and the rest."""
    stdin, check = options.pop("stdin", None), options.pop("check", False)
    if stdin is None or isinstance(stdin, Data):
        return b"" if stdin is None else stdin, check, options
    if not hasattr(stdin, "read"):
        raise TypeError(f"stdin takes bytes, text or an open file, and not {stdin!r}")
    return stdin.read(), check, options


class Output:
    """What has come from one stream, and has yet to be taken."""

    def __init__(self, text: bool) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if text else None
        self._empty: Any = "" if text else b""
        self._newline = "\n" if text else b"\n"
        self._pieces: deque[Any] = deque()
        # The start of a line, and how much of the first piece has been taken.
        self._start: list[Any] = []
        self._offset = 0
        self._has_ended = False

    def add(self, content: bytes) -> Any:
        """No bytes are the stream's end."""
        self._has_ended = not content
        piece = self._decoder.decode(content, not content) if self._decoder else content
        if piece:
            self._pieces.append(piece)
        return piece

    def take_line(self) -> Any:
        """A whole line, or the rest at the end. Otherwise it is empty."""
        while self._pieces:
            piece = self._pieces[0]
            end = piece.find(self._newline, self._offset) + 1
            self._start.append(piece[self._offset : end or None])
            self._offset = end
            if end:
                parts, self._start = self._start, []
                return self._empty.join(parts)
            self._pieces.popleft()
        return self.take_all() if self._has_ended else self._empty

    def take_all(self) -> Any:
        if self._pieces:
            self._pieces[0] = self._pieces[0][self._offset :]
        parts = [*self._start, *self._pieces]
        self._pieces, self._start, self._offset = deque(), [], 0
        return self._empty.join(parts)


class Answer:
    """Takes in the bytes that answer one request."""

    def __init__(
        self,
        text: bool = False,
        path: StrPath | None = None,
        callbacks: tuple[Callback, Callback] = (None, None),
    ) -> None:
        self.outputs = {STDOUT: Output(text), STDERR: Output(text)}
        self.has_started = self.is_complete = False
        self.is_broken = False
        """Whether the rest of it was given up."""
        self.calls: deque[tuple[Callable[[Any], object], Any]] = deque()
        """Each piece of output that its callback has yet to get."""
        self._callbacks = dict(zip(self.outputs, callbacks, strict=True))
        self._path = path
        self._buffer = bytearray()
        self._value: Any = None
        self._error: SedgeError | None = None
        self._result: Result[Any] | None = None

    def feed(self, data: bytes) -> None:
        """No bytes are the connection's end."""
        if not data:
            self.fail(SandboxEndedError("the sandbox has ended: its server is gone"))
        self._buffer += data
        while len(self._buffer) >= HEAD.size:
            kind, length = HEAD.unpack_from(self._buffer)
            if len(self._buffer) < HEAD.size + length:
                break
            content = bytes(memoryview(self._buffer)[HEAD.size : HEAD.size + length])
            del self._buffer[: HEAD.size + length]
            if kind in self.outputs:
                self._add(kind, content)
            elif kind == STARTED:
                self.has_started = True
            elif kind == NOTICE:
                log.warning("%s", content.decode())
            elif kind == DONE:
                self._value = json.loads(content)
                self._end()
            else:
                self._error = self._failure(**json.loads(content))
                self._end()

    def _add(self, stream: bytes, content: bytes) -> None:
        piece = self.outputs[stream].add(content)
        if piece and (callback := self._callbacks[stream]):
            self.calls.append((callback, piece))

    def _end(self) -> None:
        for stream in self.outputs:
            self._add(stream, b"")
        self.is_complete = True

    def _failure(self, message: str, errno: int | None, has_ended: bool) -> SedgeError:
        if has_ended:
            return SandboxEndedError(message)
        if self._path is None:
            return SedgeError(message)
        return file_error(errno, message, os.fspath(self._path))

    def fail(self, error: SedgeError) -> None:
        """Gives up what has yet to come."""
        if not self.is_complete:
            self._error, self.is_broken = error, True
            self._buffer = bytearray()
            self._end()

    def value(self) -> Any:
        """Raises the error, if there is one."""
        if self._error:
            raise self._error
        return self._value

    def content(self) -> bytes:
        self.value()
        return bytes(self.outputs[STDOUT].take_all())

    def result(self, words: list[str]) -> Result[Any]:
        if self._result is None:
            ending = self.value()
            stdout, stderr = (output.take_all() for output in self.outputs.values())
            self._result = Result(words, ending["returncode"], stdout, stderr, ending["reason"])
        return self._result
