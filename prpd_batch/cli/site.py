"""Commands that make a site and run its workflows."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def demo(
    directory: Annotated[Path, Argument(help="A new folder.")] = Path("prpd-demo"),
    store: Annotated[str | None, Option(help="By default, prpd-store in that folder.")] = None,
    as_json: options.Json = False,
) -> None:
    """Simulate, ingest, train, score and report, in a few minutes."""
    from prpd_batch.jobs.demo import demo

    show(demo(directory, store=store), as_json)


@app.command()
def simulate(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    seed: Annotated[int, Option(help="The same seed writes the same archive.")] = 0,
    size: Annotated[float, Option(help="Multiply the specimens; 1 gives 360 recordings.")] = 1.0,
    hard: Annotated[
        bool, Option("--hard", help="Write hard cases for the verdict rules instead.")
    ] = False,
    store: Annotated[str | None, Option(hidden=True)] = None,  # every command accepts it
    as_json: options.Json = False,
) -> None:
    """Write a labelled archive of simulated recordings in Omicron's layout."""
    from prpd_batch.jobs.simulate import simulate

    show(simulate(directory, seed=seed, size=size, hard=hard), as_json)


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
