from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="The site's folder.")] = Path(),
    archive: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="The archive. By default DIR/archive.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write catalog.yaml, workflows/ and cluster/. No file is replaced."""
    from prpd_batch.jobs.init import init

    show(init(directory, archive=archive, store=store), as_json)


@app.command()
def run(
    workflow: Annotated[str, Argument(help="nightly, backfill, retrain, or a .yaml file.")],
    scheduler: options.Scheduler = None,
    address: Annotated[
        str | None, Option(metavar="RAY", help="Train on a running Ray cluster.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Run a workflow's steps in order, and record the run in the store."""
    from prpd_batch.jobs.run import run

    show(run(workflow, scheduler=scheduler, address=address, store=store), as_json)
