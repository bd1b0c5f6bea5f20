"""Options that several commands share."""

from typing import Annotated

from typer import Option

Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="PATH_OR_URL",
        help="The store. By default the one in catalog.yaml, else ./prpd-store.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Model = Annotated[
    str | None,
    Option("--model", metavar="NAME_OR_ID", help="A model. By default the current one."),
]
DaskWorkers = Annotated[
    int | None,
    Option("--workers", min=1, help="Start this many Dask worker processes on this machine."),
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")
]
