from typing import Annotated

import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def ingest(
    archive: Annotated[str, typer.Argument(help="A folder, or a URL such as s3://bucket/pd.")],
    charge_scale: Annotated[
        list[str] | None,
        typer.Option(metavar="100pC", help="Bin at this scale; repeatable. By default, chosen."),
    ] = None,
    workers: options.DaskWorkers = None,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Decode an archive's new recordings into the store."""
    from prpd_batch.jobs.ingest import ingest

    scales = charge_scale or ()
    result = ingest(
        archive, store=store, charge_scales=scales, workers=workers, scheduler=scheduler
    )
    show(result, as_json)
