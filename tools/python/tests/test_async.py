"""The twin for asyncio."""

import asyncio
import inspect
import os
from pathlib import Path

import pytest

from sedge import AsyncProcess, AsyncSandbox, Process, Sandbox, SedgeError


@pytest.mark.parametrize("twins", [(Sandbox, AsyncSandbox), (Process, AsyncProcess)])
def test_the_twins_have_the_same_methods(twins: tuple[type, type]) -> None:
    def methods(kind: type) -> dict[str, object]:
        return {
            name: callable(member) and list(inspect.signature(member).parameters)
            for name, member in inspect.getmembers(kind)
            if not name.startswith("_")
        }

    assert methods(twins[0]) == methods(twins[1])


def test_files_and_copies(project: Path) -> None:
    async def main() -> None:
        data = os.urandom(3 << 20)
        async with AsyncSandbox(cow=["."]) as box:
            await box.write("new", data)
            async with box.fork() as copy:
                await copy.run(["rm", "new"], check=True)
                assert (await copy.diff(), await copy.patch()) == ([], b"")
            assert await box.read("new") == data == (await box.run(["cat"], stdin=data)).stdout

    asyncio.run(main())


def test_forks_and_reads_take_turns() -> None:
    async def main() -> None:
        async with AsyncSandbox() as box:
            await box.write("/tmp/note", "hello")
            work = [start() for start in [box.fork, lambda: box.read("/tmp/note")] * 3]
            done = await asyncio.gather(*work)
            assert [await copy.read("/tmp/note") for copy in done[::2]] == done[1::2]
            await asyncio.gather(*(copy.close() for copy in done[::2]))

    asyncio.run(main())


def test_commands_run_side_by_side() -> None:
    async def main() -> None:
        box = await AsyncSandbox()
        await box.run(["mkfifo", "/tmp/fifo"])
        pieces = asyncio.Queue()
        await asyncio.gather(
            box.run("cat /tmp/fifo", on_stdout=pieces.put), box.run("echo met >/tmp/fifo")
        )
        assert pieces.get_nowait() == b"met\n"
        await asyncio.gather(box.close(), box.close())

    asyncio.run(main())


def test_cancelling_kills_a_run_and_spares_a_process() -> None:
    async def main() -> None:
        async with AsyncSandbox() as box:
            pids = asyncio.Queue()
            task = asyncio.create_task(box.run("echo $$; exec sleep 100", on_stdout=pids.put))
            pid = int(await pids.get())
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await box.run(f"kill -0 {pid}")).returncode == 1

            async with box.spawn("tee /dev/stderr", text=True) as process:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(process.read(), 0.01)
                errors = asyncio.ensure_future(anext(process.stderr))
                await process.write("one\ntwo")
                await process.close_stdin()
                assert [line async for line in process.stdout] == ["one\n", "two"]
                assert (await errors, (await process.wait()).stderr) == ("one\n", "two")

    asyncio.run(main())


def test_it_must_be_started() -> None:
    with pytest.raises(SedgeError, match="has not started"):
        asyncio.run(AsyncSandbox().run(["true"]))
