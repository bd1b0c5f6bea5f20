"""Commands that show findings, and take an engineer's feedback."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app = typer.Typer()


@app.command()
def report(
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="The folder for the pages. By default catalog.yaml's."),
    ] = None,
    accuracy: Annotated[
        bool, Option("--accuracy", help="Print the accuracy tables after the alarms.")
    ] = False,
    model: options.Model = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Bring the alarms and accuracy up to date, and write the report's pages to a folder."""
    from prpd_batch.jobs.report import report

    result = report(out, model=model, store=store)
    show(result, as_json, more=result.accuracy_tables() if accuracy else "")


@app.command()
def export(
    table: Annotated[
        Literal["diagnoses", "quantities", "alarms", "families", "files", "patterns"], Argument()
    ],
    file: Annotated[
        str,
        Argument(
            help="A .csv, .xlsx, .jsonl or .parquet file; - for stdout; .nc or .zarr for patterns."
        ),
    ],
    asset: Annotated[list[str] | None, Option(help="Only this asset; repeatable.")] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="From this time on, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Up to and including this.")] = None,
    status: Annotated[
        list[str] | None, Option(help="Only this status, or state of an alarm; repeatable.")
    ] = None,
    source: Annotated[list[str] | None, Option(help="Only with this source; repeatable.")] = None,
    file_format: Annotated[
        str | None, Option("--format", help="By default the file's ending, or csv.")
    ] = None,
    model: options.Model = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write a table of the store, or its patterns, for other tools."""
    from prpd_batch.jobs.export import STDOUT, export

    if as_json and file == STDOUT:
        file_format = file_format or "jsonl"
    result = export(
        table,
        file,
        asset=asset or (),
        since=since,
        until=until,
        status=status or (),
        source=source or (),
        file_format=file_format,
        model=model,
        store=store,
    )
    if file != STDOUT:
        show(result, as_json)


@app.command()
def status(
    model: options.Model = None, store: options.Store = None, as_json: options.Json = False
) -> None:
    """Show freshness, counts, open alarms, rejected files, and what is most worth labelling."""
    from prpd_batch.jobs.status import status

    show(status(model=model, store=store), as_json)


@app.command()
def families(
    count: Annotated[int, Option(metavar="N", help="How many families to form.")] = 30,
    out: Annotated[
        str | None, Option(metavar="DIR", help="The folder for the page. By default the report's.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Group the stored recordings by how they look, so that one label serves many."""
    from prpd_batch.jobs.families import families

    show(families(count, out=out, store=store), as_json)


@app.command()
def label(
    recordings: Annotated[
        list[str] | None, Argument(help="Files or folders of the archive, or rows of the store.")
    ] = None,
    labels: Annotated[
        str | None, Option("--as", metavar="LABELS", help="Their sources, as a+b; none for no PD.")
    ] = None,
    family: Annotated[
        int | None, Option(metavar="N", help="Label every member of this family instead.")
    ] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take back their labels, an --ack or a --repaired.")
    ] = False,
    acknowledge: Annotated[
        list[str] | None,
        Option("--ack", metavar="ALARM", help="Keep this alarm quiet until it worsens."),
    ] = None,
    repaired: Annotated[
        str | None, Option(metavar="ASSET", help="Close its alarms and restart its baselines.")
    ] = None,
    channel: Annotated[str | None, Option(help="With --repaired: only this channel.")] = None,
    on: Annotated[
        str | None, Option(metavar="DATE", help="With --repaired: when, in UTC. By default now.")
    ] = None,
    history: Annotated[bool, Option("--history", help="List what has been recorded.")] = False,
    new_class: Annotated[
        bool, Option("--new-class", help="Accept a class that the store does not know.")
    ] = False,
    note: Annotated[str, Option(help="A remark to keep with it.")] = "",
    by: Annotated[str | None, Option(help="Who says so. By default the user's name.")] = None,
    model: options.Model = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Confirm the labels of recordings, acknowledge an alarm, or note a repair."""
    from prpd_batch.jobs.label import label

    result = label(
        recordings or (),
        labels,
        family=family,
        withdraw=withdraw,
        acknowledge=acknowledge or (),
        repaired=repaired,
        channel=channel,
        on=on,
        history=history,
        new_class=new_class,
        note=note,
        by=by,
        model=model,
        store=store,
    )
    show(result, as_json)
