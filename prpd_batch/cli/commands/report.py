import typer

from prpd_batch.cli.options import Json, Store
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def report(store: Store = None, as_json: Json = False) -> None:
    """Write each model's accuracy tables to the store, and print them."""
    from prpd_batch.jobs.report import report

    show(report(store=store), as_json)
