from typing import Annotated

import typer

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def verify(
    sample: Annotated[int, typer.Option(help="How many recordings to decode again.")] = 20,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check the store, and compare a sample of it with the archive."""
    from prpd_batch.jobs.verify import verify

    show(verify(sample=sample, store=store), as_json)


@app.command()
def prune(
    keep_days: Annotated[float, typer.Option(help="Keep the store as it was this long ago.")] = 1.0,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Expire old commits and free their space. Safe beside a running job."""
    from prpd_batch.jobs.prune import prune

    show(prune(keep_days=keep_days, store=store), as_json)
