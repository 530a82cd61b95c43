"""`run` and `spawn`."""

import io
import os
import pickle
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from scene import eventually

from sedge import CommandError, Result, Sandbox, SedgeError


def programs(box: Sandbox) -> list[str]:
    """The names of its processes, but for the first and the one that asks."""
    script = "for p in /proc/[0-9]*; do read -r name <$p/comm && echo ${p##*/} $name; done; echo $$"
    *lines, own = box.run(script, text=True).stdout.splitlines()
    return [name for pid, name in map(str.split, lines) if pid not in ("1", own)]


def test_a_result_has_the_status_and_both_streams(box: Sandbox) -> None:
    words = ["sh", "-c", "echo out; echo err >&2; exit 3"]
    assert box.run(words) == Result(words, 3, b"out\n", b"err\n", "exit")
    killed = box.run("kill -TERM $$")
    assert (killed.returncode, killed.reason) == (-signal.SIGTERM, "signal")
    killed = box.run("kill -KILL $$")
    assert (killed.returncode, killed.reason) == (-signal.SIGKILL, "signal")
    missing = box.run(["no-such-program"], text=True)
    assert missing.returncode == 127 and "no-such-program" in missing.stderr


def test_words_and_variables_stay_text(box: Sandbox) -> None:
    odd = b'$(id) "\\ \n\xff'
    assert box.run(["printf", "%s|", odd, ""]).stdout == odd + b"||"
    assert box.run('printf %s "$A"', env={"A": os.fsdecode(odd)}).stdout == odd
    box.write(os.fsdecode(b"/tmp/\xff/file"), "")
    assert box.run(["ls"], cwd=os.fsdecode(b"/tmp/\xff")).stdout == b"file\n"
    assert box.run(["printf", r"\303\251\377"], text=True).stdout == "é\ufffd"


def test_check_raises_with_the_result(box: Sandbox) -> None:
    with pytest.raises(CommandError, match=r"status 4 \(exit\)\nwhy") as caught:
        box.run("echo why >&2; exit 4", check=True)
    assert pickle.loads(pickle.dumps(caught.value)).result.returncode == 4


@pytest.mark.parametrize(
    ("command", "options", "error", "text"),
    [
        ([], {}, SedgeError, "empty"),
        (["echo", "a\0b"], {}, SedgeError, "NUL"),
        (["true"], {"env": {"A=B": ""}}, SedgeError, "no name for a variable"),
        (["true"], {"timeout": -1}, SedgeError, "timeout"),
        (["true"], {"timeout": float("nan")}, ValueError, "timeout"),
        (["true"], {"max_output": -1}, SedgeError, "max_output"),
        (["true"], {"user": "no-such-user"}, SedgeError, "no-such-user"),
        (["true"], {"shell": True}, TypeError, "shell"),
        (["true"], {"stdin": -1}, TypeError, "stdin"),
        (b"true", {}, TypeError, "list of words"),
    ],
)
def test_a_bad_command_is_refused_by_its_cause(
    box: Sandbox, command: list[str], options: dict[str, object], error: type, text: str
) -> None:
    with pytest.raises(error, match=text):
        box.run(command, **options)
    assert box.run(["true"]).returncode == 0


def test_input_of_any_size_arrives_or_is_dropped(box: Sandbox) -> None:
    data = os.urandom(3 << 20)
    assert box.run(["cat"], stdin=data).stdout == data
    assert box.run(["head", "-c1"], stdin=data).stdout == data[:1]
    assert box.run(["cat"], stdin=io.StringIO("é"), text=True).stdout == "é"
    assert box.run(["cat"]).stdout == b""


def test_callbacks_get_output_before_the_end(box: Sandbox) -> None:
    pieces = []

    def release(piece: bytes) -> None:
        pieces.append(piece)
        box.write("/tmp/go", "")

    script = "echo first; until [ -e /tmp/go ]; do sleep 0.01; done; echo last >&2"
    result = box.run(script, on_stdout=release, on_stderr=pieces.append, timeout=30)
    assert pieces == [b"first\n", b"last\n"] == [result.stdout, result.stderr]


def test_a_timeout_kills_the_children_and_spares_the_rest(box: Sandbox) -> None:
    box.run("tail -f /dev/null &")
    script = "trap '' TERM; sleep 100 & setsid sleep 100 & (sleep 100 &); echo begun; sleep 100"
    for _ in range(10):
        with box.spawn(script) as process:
            assert next(process.stdout) == b"begun\n"
    eventually(lambda: programs(box) == ["tail"])
    result = box.run(script, timeout=0.2)
    assert (result.returncode, result.reason) == (-signal.SIGKILL, "timeout")
    eventually(lambda: programs(box) == ["tail"])


def test_too_much_output_kills_the_command(box: Sandbox) -> None:
    result = box.run(["yes"], max_output=1000)
    assert (result.stdout, result.reason) == (b"y\n" * 500, "max_output")


def test_ctrl_c_kills_the_command_and_leaves_the_sandbox(box: Sandbox) -> None:
    def interrupt() -> None:
        eventually(lambda: "sleep" in programs(box))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in [box.run, lambda script: box.spawn(script).wait()]:
        with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            wait("sleep 100; true")
        eventually(lambda: programs(box) == [])
    signal.signal(signal.SIGINT, previous)


def test_a_callback_that_raises_kills_the_command(box: Sandbox) -> None:
    with pytest.raises(ZeroDivisionError):
        box.run(["yes"], on_stdout=lambda _: 1 / 0)
    assert programs(box) == []


def test_a_conversation(box: Sandbox) -> None:
    script = "trap 'exit 7' USR1; while printf '> '; read -r word; do echo $word >&2; done"
    with box.spawn(script, text=True) as process:
        for word in ["one", "two"]:
            assert process.read() == "> "
            process.write(f"{word}\n")
            assert next(process.stderr) == f"{word}\n"
        assert (process.read(), process.poll()) == ("> ", None)
        process.send_signal(signal.SIGUSR1)
        eventually(lambda: process.poll() == 7)
        assert process.wait() is process.wait()


def test_lines_are_whole_and_the_result_has_the_rest(box: Sandbox) -> None:
    assert list(box.spawn("seq 50000; printf end", text=True).stdout) == [
        *(f"{number}\n" for number in range(1, 50001)),
        "end",
    ]
    process = box.spawn(["seq", "3"])
    assert (next(process.stdout), process.wait().stdout) == (b"1\n", b"2\n3\n")


def test_a_thread_that_waits_for_one_stream_does_not_hold_up_the_other(box: Sandbox) -> None:
    with ThreadPoolExecutor() as pool, box.spawn(["cat"]) as process:
        errors = pool.submit(list, process.stderr)
        for _ in range(200):
            process.write(b"line\n")
            assert next(process.stdout) == b"line\n"
        process.kill()
        assert (errors.result(), process.wait().reason) == ([], "signal")


def test_a_command_never_waits_for_its_reader(box: Sandbox) -> None:
    box.spawn("head -c 4000000 /dev/zero; touch /tmp/one")
    assert box.run("(sleep 0.05; head -c 4000000 /dev/zero && touch /tmp/two) &").returncode == 0
    eventually(lambda: box.run("cat /tmp/one /tmp/two").returncode == 0)


def test_commands_at_once_are_not_held_to_the_soft_limit_on_fds() -> None:
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
    try:
        box = Sandbox()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with box:
        processes = [box.spawn("cat; ulimit -n") for _ in range(20)]
        assert [process.wait().stdout for process in processes] == [b"64\n"] * 20


def test_threads_share_a_sandbox(box: Sandbox) -> None:
    with ThreadPoolExecutor(8) as pool:
        echoes = pool.map(lambda number: box.run(["cat"], stdin=str(number)).stdout, range(32))
        assert list(map(int, echoes)) == list(range(32))
