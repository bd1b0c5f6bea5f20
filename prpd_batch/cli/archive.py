"""Commands that fill the store and look after it."""

from typing import Annotated

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def ingest(
    archive: Annotated[str, Argument(help="A folder, or a URL such as s3://bucket/pd.")],
    charge_scale: Annotated[
        list[str] | None,
        Option(metavar="100pC", help="Bin at this scale; repeatable. By default, chosen."),
    ] = None,
    refresh: Annotated[bool, Option("--refresh", help="Read stored recordings again.")] = False,
    workers: options.DaskWorkers = None,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Decode an archive's new recordings into the store."""
    from prpd_batch.jobs.ingest import ingest

    scales = charge_scale or ()
    result = ingest(
        archive,
        store=store,
        charge_scales=scales,
        refresh=refresh,
        workers=workers,
        scheduler=scheduler,
    )
    show(result, as_json)


@app.command()
def remove(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Recordings, or their folders.")],
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Take recordings out of the store. The archive is left as it is."""
    from prpd_batch.jobs.remove import remove

    show(remove(paths, store=store), as_json)


@app.command()
def verify(
    sample: Annotated[int, Option(help="How many recordings to decode again.")] = 20,
    everything: Annotated[bool, Option("--all", help="Check every chunk, however old.")] = False,
    repair: Annotated[bool, Option("--repair", help="Mend damage, and say what was lost.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check the store, and compare a sample of it with the archive."""
    from prpd_batch.jobs.verify import verify

    show(verify(sample=sample, everything=everything, repair=repair, store=store), as_json)


@app.command()
def prune(
    keep_days: Annotated[float, Option(help="Keep the store as it was this long ago.")] = 1.0,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Expire old commits and free their space. Safe beside a running job."""
    from prpd_batch.jobs.prune import prune

    show(prune(keep_days=keep_days, store=store), as_json)
