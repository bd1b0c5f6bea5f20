import typer

from prpd_batch.cli.options import Json, Model, Store
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def status(model: Model = None, store: Store = None, as_json: Json = False) -> None:
    """Show freshness, counts, open alarms, rejected files, and what is most worth labelling."""
    from prpd_batch.jobs.status import status

    show(status(model=model, store=store), as_json)
