"""`prpd-batch simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def simulate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    seed: Annotated[int, typer.Option(help="The same seed writes the same archive.")] = 0,
    size: Annotated[
        float, typer.Option(help="Multiply the specimens; 1 gives 360 recordings.")
    ] = 1.0,
    store: Annotated[str | None, typer.Option(hidden=True)] = None,  # every command accepts it
    as_json: options.Json = False,
) -> None:
    """Write a labelled archive of simulated recordings in Omicron's layout."""
    from prpd_batch.jobs.simulate import simulate

    show(simulate(directory, seed=seed, size=size), as_json)
