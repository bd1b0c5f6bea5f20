"""A workflow's recipe: jobs in order, with options that are checked before any of them runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

import prpd_batch
from prpd_batch.catalog import FILE_NAME, site_folder
from prpd_batch.errors import UsageError
from prpd_batch.jobs.init import TEMPLATES
from prpd_batch.locations import Location
from prpd_batch.settings import convert, read_yaml, require_known, resolve

JOBS = ("ingest", "train", "score", "report", "export", "verify", "prune")
_PATHS = ("archive", "out", "file")
# What a recipe writes where the Python function takes more kinds of value than YAML has.
_WRITTEN_AS = {"models": list[str], "since": Any, "until": Any, **dict.fromkeys(_PATHS, str)}
_SUFFIXES = (".yaml", ".yml")


class _Recipe(msgspec.Struct):
    steps: list[str | dict[str, Any]]
    description: str = ""


@dataclass(frozen=True)
class Step:
    job: str
    options: dict[str, Any]  # the arguments of the job's Python function, but for `store`

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(prpd_batch, self.job)  # type: ignore[no-any-return]

    def takes(self, option: str) -> bool:
        return option in inspect.signature(self.function).parameters


def find_workflow(name: Location) -> tuple[Path, Path]:
    """A recipe's file, and the folder of the site that it runs in."""
    path = Path(name)
    if path.suffix.lower() in _SUFFIXES and path.is_file():
        home = path.resolve().parents[:2]
        return path, next((up for up in home if (up / FILE_NAME).exists()), site_folder())
    if path.name != str(name):
        raise UsageError(f"There is no workflow file at {name}.")
    known = {
        file.stem: file
        for folder in (TEMPLATES, site_folder())
        for file in sorted((folder / "workflows").glob("*"))
        if file.suffix.lower() in _SUFFIXES
    }
    name = path.stem if path.suffix.lower() in _SUFFIXES else path.name
    require_known([name], known, str(site_folder() / "workflows"), "workflow")
    return known[name], site_folder()


def read_steps(file: Path) -> list[Step]:
    recipe = convert(read_yaml(file), _Recipe, str(file))
    if not recipe.steps:
        raise UsageError(f"{file} has no steps.")
    return [_step(file, number, written) for number, written in enumerate(recipe.steps, 1)]


def _step(file: Path, number: int, written: str | dict[str, Any]) -> Step:
    where = f"{file}, step {number}"
    if isinstance(written, str):
        written = {written: None}
    if len(written) != 1:
        raise UsageError(f"{where}: a step is one job, with its options indented under its name.")
    require_known(written, JOBS, where, "job")
    [(job, given)] = written.items()
    options = msgspec.structs.asdict(convert(given, _options_of(job), f"{where} ({job})"))
    return Step(
        job,
        {
            name: resolve(value, file) if name in _PATHS else value
            for name, value in options.items()
            if value is not None
        },
    )


def _options_of(job: str) -> type[msgspec.Struct]:
    """Taken from the job's own signature, so that a recipe can say whatever Python can."""
    function = Step(job, {}).function
    kinds = get_type_hints(function) | _WRITTEN_AS
    fields = [
        (name, kinds[name])
        if parameter.default is parameter.empty and name != "archive"
        else (name, kinds[name], None)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "store"
    ]
    return msgspec.defstruct(job, fields, kw_only=True)
