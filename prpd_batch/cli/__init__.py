"""The `prpd-batch` command. Nothing heavy is imported until a command runs."""

import atexit
import errno
import gc
import logging
import signal
import sys

import typer

from prpd_batch.cli import archive, findings, models, site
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


def main() -> None:
    log = logging.getLogger("prpd_batch")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    # A scheduler's SIGTERM gets the clean shutdown that Ctrl-C gets.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports and listings make many objects and little garbage; looking for it costs a fifth more.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="prpd-batch")
    except PrpdError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        advice = " Free some space and run again." if error.errno == errno.ENOSPC else ""
        sys.exit(f"Error: {error}.{advice}")
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            print("Interrupted. What was committed is kept; run again to finish.", file=sys.stderr)
        raise
