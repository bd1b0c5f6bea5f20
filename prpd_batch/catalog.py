"""The site's settings: `metadata.prpd_batch` in catalog.yaml, which is an Intake catalog too."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec

from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.settings import convert, read_yaml, require_known, resolve

_Place = Annotated[str, msgspec.Meta(min_length=1)]

FILE_NAME = "catalog.yaml"
# A class that is not listed, such as corona in air, is possible anywhere.
DEFAULT_MEDIA = {
    "floating_sf6": ("sf6",),
    "particle_oil": ("oil",),
    "particle_sf6": ("sf6",),
    "point_oil": ("oil",),
    "point_sf6": ("sf6",),
}
_SECTION = "prpd_batch"
_INTAKE_KEYS = ("version", "metadata", "entries", "data", "aliases", "user_parameters")
_site: ContextVar[Path] = ContextVar("site")


class Catalog(msgspec.Struct, frozen=True):
    """Once loaded, every location is absolute."""

    store: _Place = "prpd-store"
    archives: tuple[_Place, ...] = ()
    report: _Place = "report"
    media: Mapping[str, tuple[str, ...]] = {}  # by class, the media that it can occur in
    alarms: AlarmSettings = AlarmSettings()


def site_folder() -> Path:
    """Where catalog.yaml and workflows/ are looked for: as a rule, the working directory."""
    return _site.get(Path.cwd())


@contextmanager
def using_site(folder: Location) -> Iterator[None]:
    """Make the jobs called within take their settings from this folder."""
    token = _site.set(Path(folder).resolve())
    try:
        yield
    finally:
        _site.reset(token)


def load_catalog(file: Location | None = None) -> Catalog:
    """The settings in `file`, by default the site's catalog. With none, the defaults."""
    path = Path(file or site_folder() / FILE_NAME)
    written = convert(_section(path) if file or path.exists() else {}, Catalog, str(path))
    media = DEFAULT_MEDIA | {
        name.lower(): tuple(map(str.lower, possible)) for name, possible in written.media.items()
    }
    return msgspec.structs.replace(
        written,
        store=resolve(written.store, path),
        archives=tuple(resolve(archive, path) for archive in written.archives),
        report=resolve(written.report, path),
        media={name: possible for name, possible in media.items() if possible},
    )


def store_location(store: Location | None) -> str:
    """The store that a job uses: the one named, else the catalog's, else `./prpd-store`."""
    return os.fspath(store) if store else load_catalog().store


def _section(path: Path) -> object:
    document = convert(read_yaml(path), dict[str, Any], str(path))
    metadata = convert(document.get("metadata"), dict[str, Any], f"{path}, under metadata")
    for key in [*document, *metadata]:
        if (key == _SECTION and key in document) or key in Catalog.__struct_fields__:
            raise UsageError(
                f"{path}: {key!r} is misplaced. Settings go under metadata.{_SECTION}."
            )
    require_known(document, _INTAKE_KEYS, str(path), "key")
    # Other programs may keep their own sections here.
    near = get_close_matches(_SECTION, [key.lower() for key in metadata], n=1, cutoff=0.5)
    if near and _SECTION not in metadata:
        raise UsageError(f"{path}: there is no section {near[0]!r}. Did you mean {_SECTION!r}?")
    return metadata.get(_SECTION)
