"""Printing a job's result."""

import logging
import sys
from typing import Protocol, TextIO

import typer

from prpd_batch.terminal import escaped


class Result(Protocol):
    """What every job returns: a frozen dataclass of plain values that can describe itself."""

    def summary(self) -> str: ...


class TerminalLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), sys.stderr)


def say(text: str, stream: TextIO) -> None:
    """Print text that may hold users' names, so that they neither drive nor fail the terminal."""
    encoding = stream.encoding or "utf-8"
    print(
        escaped(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True
    )


def show(result: Result, as_json: bool, *, more: str = "") -> None:
    """Print `result` on stdout, and exit with its `exit_code` if it has one."""
    if as_json:
        import msgspec

        typer.echo(msgspec.json.format(msgspec.json.encode(result)))  # bytes: always UTF-8
    else:
        say(f"{result.summary()}\n\n{more}".rstrip(), sys.stdout)
    raise typer.Exit(getattr(result, "exit_code", 0))
