from pathlib import Path
from typing import Annotated, Literal

import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def export(
    table: Annotated[Literal["diagnoses", "quantities", "alarms"], typer.Argument()],
    file: Annotated[Path, typer.Argument(help="A .csv or .parquet file to write.")],
    model: options.Model = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write a table of the store to a file."""
    from prpd_batch.jobs.export import export

    show(export(table, file, model=model, store=store), as_json)
