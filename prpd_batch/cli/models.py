"""Commands that fit, choose and apply models."""

from typing import Annotated

import typer
from typer import Argument, Option

from prpd_batch.cli import options
from prpd_batch.cli.output import show

app, files = typer.Typer(), typer.Typer()
app.add_typer(files, name="models")


@app.command()
def diagnose(
    paths: Annotated[
        list[str], Argument(metavar="FILE...", help="Any one file of each recording.")
    ],
    model: Annotated[
        str | None,
        Option(
            metavar="M",
            help="starter, a .safetensors file, or a model in the store. "
            "By default the store's current one, or with no store the starter.",
        ),
    ] = None,
    unit: Annotated[str | None, Option(metavar="U", help="Of the magnitudes, such as pC.")] = None,
    layout: Annotated[str, Option(metavar="L", help="Of a table, as in a manifest.")] = "",
    phase_reference: Annotated[
        str | None, Option(metavar="known|unknown", help="Whether the origin of phase is known.")
    ] = None,
    setup: Annotated[
        str | None, Option(metavar="NAME", help="The store's set-up that recorded the files.")
    ] = None,
    plot: Annotated[str | None, Option(metavar="FILE.png", help="Draw the patterns.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Diagnose recordings straight from their files. Needs no store."""
    from prpd_batch.jobs.diagnose import diagnose

    result = diagnose(
        paths,
        model=model,
        unit=unit,
        layout=layout,
        phase_reference=phase_reference,
        setup=setup,
        plot=plot,
        store=store,
    )
    show(result, as_json)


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
    folds: Annotated[
        int | None, Option(metavar="K", help="Also cross-validate by group, with K more fits.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Fit models on the labelled recordings, and compare them on held-out ones."""
    from prpd_batch.jobs.train import train

    result = train(
        model or (),
        workers=workers,
        address=address,
        seed=seed,
        effort=effort,
        folds=folds,
        store=store,
    )
    show(result, as_json)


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


@app.command()
def promote(
    candidate: Annotated[
        str | None,
        Argument(metavar="[NAME_OR_ID]", help="By default the newest model of the best kind."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME_OR_ID", help="The same, spelt as for score and export.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only compare, and list changes.")] = False,
    force: Annotated[bool, Option("--force", help="Promote it even if it is worse.")] = False,
    workers: options.DaskWorkers = None,
    scheduler: options.Scheduler = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Make a model the current one, unless it is clearly worse on held-out recordings."""
    from prpd_batch.jobs.promote import promote

    if candidate and model and candidate != model:
        raise typer.BadParameter("Name one model, not two.")
    result = promote(
        candidate or model,
        dry_run=dry_run,
        force=force,
        store=store,
        workers=workers,
        scheduler=scheduler,
    )
    show(result, as_json)


@files.callback(invoke_without_command=True)
def models(
    context: typer.Context, store: options.Store = None, as_json: options.Json = False
) -> None:
    """List the models and where each is checked, or move one to or from a file."""
    if context.invoked_subcommand is not None:
        # Options given before the subcommand count for it too.
        context.default_map = {context.invoked_subcommand: {"store": store, "as_json": as_json}}
        return
    from prpd_batch.jobs.models import models

    show(models(store=store), as_json)


@files.command("export")
def export_model(
    model: Annotated[str, Argument(metavar="NAME_OR_ID")],
    file: Annotated[str, Argument(metavar="FILE.safetensors")],
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write a model to a file that names no asset, group or path."""
    from prpd_batch.jobs.models import export_model

    show(export_model(model, file, store=store), as_json)


@files.command("import")
def import_model(
    file: Annotated[str, Argument(metavar="FILE.safetensors")],
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Add a model file to the store."""
    from prpd_batch.jobs.models import import_model

    show(import_model(file, store=store), as_json)
