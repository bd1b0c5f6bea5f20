import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def score(
    model: options.Model = None,
    workers: options.DaskWorkers = None,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Diagnose the recordings that a model has not diagnosed yet."""
    from prpd_batch.jobs.score import score

    show(score(model, store=store, workers=workers, scheduler=scheduler), as_json)
