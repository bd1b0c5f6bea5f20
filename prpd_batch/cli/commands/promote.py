from typing import Annotated

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def promote(
    candidate: Annotated[
        str | None,
        Argument(metavar="[NAME_OR_ID]", help="By default the newest model of the best kind."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME_OR_ID", help="The same, spelt as for score and export.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Compare, and change nothing.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Make a model the current one, showing both on the same held-out recordings."""
    from prpd_batch.jobs.promote import promote

    if candidate and model and candidate != model:
        raise typer.BadParameter("Name one model, not two.")
    show(promote(candidate or model, dry_run=dry_run, store=store), as_json)
