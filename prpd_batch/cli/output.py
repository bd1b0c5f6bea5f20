"""Printing a job's result."""

from typing import Protocol

import typer


class Result(Protocol):
    """What every job returns: a frozen dataclass of plain values that can describe itself."""

    def summary(self) -> str: ...


def show(result: Result, as_json: bool) -> None:
    """Print `result` on stdout, and exit with its `exit_code` if it has one."""
    if as_json:
        import msgspec

        print(msgspec.json.format(msgspec.json.encode(result)).decode())
    else:
        print(result.summary())
    raise typer.Exit(getattr(result, "exit_code", 0))
