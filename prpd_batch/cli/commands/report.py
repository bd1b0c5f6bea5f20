from typing import Annotated

import typer

from prpd_batch.cli.options import Json, Model, Store
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def report(
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The folder for the pages. By default catalog.yaml's."),
    ] = None,
    model: Model = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Write accuracy tables and alarms to the store, and the report's pages to a folder."""
    from prpd_batch.jobs.report import report

    show(report(out, model=model, store=store), as_json)
