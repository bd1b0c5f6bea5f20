"""The `prpd-batch` command. Nothing heavy is imported until a command runs."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from prpd_batch import __version__
from prpd_batch.cli import archive, findings, models, site
from prpd_batch.cli.output import TerminalLog, say
from prpd_batch.errors import PrpdError

app = typer.Typer(
    help="Diagnose partial discharge in an archive of recordings.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (site, archive, models, findings):
    app.add_typer(module.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"prpd-batch {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # By default torch's threads spin so long for each other that a busy machine slows them tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # and NumPy's for a tenth of a second
    log = logging.getLogger("prpd_batch")
    log.addHandler(TerminalLog())
    log.setLevel(logging.INFO)
    # A scheduler's SIGTERM gets the clean shutdown that Ctrl-C gets.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports and listings make many objects and little garbage; looking for it costs a fifth more.
    gc.set_threshold(400_000)
    # Triton, which torch's optimisers import, reports whatever is frozen as leaked.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    try:
        app(prog_name="prpd-batch")
    except PrpdError as error:
        say(f"Error: {error}", sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        advice = " Free some space and run again." if error.errno == errno.ENOSPC else ""
        say(f"Error: {error}.{advice}", sys.stderr)
        sys.exit(PrpdError.exit_code)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            print("Interrupted. What was committed is kept; run again to finish.", file=sys.stderr)
        raise
