"""Printing a job's result."""

import logging
import re
import sys
from typing import Protocol, TextIO

import typer

# Control characters, and those that turn the direction of writing.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Result(Protocol):
    """What every job returns: a frozen dataclass of plain values that can describe itself."""

    def summary(self) -> str: ...


class TerminalLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), sys.stderr)


def say(text: str, stream: TextIO) -> None:
    """Print text that may hold users' names, so that they neither drive nor fail the terminal."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def show(result: Result, as_json: bool) -> None:
    """Print `result` on stdout, and exit with its `exit_code` if it has one."""
    if as_json:
        import msgspec

        typer.echo(msgspec.json.format(msgspec.json.encode(result)))  # bytes: always UTF-8
    else:
        say(result.summary(), sys.stdout)
    raise typer.Exit(getattr(result, "exit_code", 0))
