from typing import Annotated

import typer
from typer import Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def train(
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="superposed, joint or baseline; repeatable. By default all."),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Train under Ray, with a GPU each if there are GPUs.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="RAY", help="Use a running Ray cluster: HOST:PORT, or auto.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same models.")] = 0,
    effort: Annotated[
        float, Option(metavar="FACTOR", help="Scale the number of steps: 0.1 for a quick look.")
    ] = 1.0,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Fit models on the labelled recordings, and compare them on held-out ones."""
    from prpd_batch.jobs.train import train

    result = train(
        model or (), workers=workers, address=address, seed=seed, effort=effort, store=store
    )
    show(result, as_json)
