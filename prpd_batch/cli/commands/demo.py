from pathlib import Path
from typing import Annotated

import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def demo(
    directory: Annotated[Path, typer.Argument(help="A new folder.")] = Path("prpd-demo"),
    store: Annotated[
        str | None, typer.Option(help="By default, prpd-store in that folder.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Simulate, ingest, train, score and report, in a few minutes."""
    from prpd_batch.jobs.demo import demo

    show(demo(directory, store=store), as_json)
