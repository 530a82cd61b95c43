"""What a user's type checker is to conclude. It is checked, and never run."""

from typing_extensions import assert_type

from sedge import AsyncSandbox, Change, Result, Sandbox


def blocking() -> None:
    with Sandbox(image="python:3.12", cow=["."], memory="1G") as box, box.fork() as copy:
        assert_type(box.run(["true"], timeout=60), Result[bytes])
        assert_type(copy.run("true", text=True, on_stdout=print).stdout, str)
        assert_type(next(box.spawn(["true"], text=True).stdout), str)
        assert_type(box.diff(), list[Change])
    Sandbox(imag="python:3.12")  # type: ignore[call-arg]


async def twin() -> None:
    async with AsyncSandbox() as box, box.spawn(["true"]) as process:
        assert_type(await box.fork(), AsyncSandbox)
        assert_type(await process.wait(), Result[bytes])
