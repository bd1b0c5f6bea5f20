"""What a reader is given and what it must provide."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from io import BufferedIOBase
from typing import NamedTuple, Protocol

from prpd_batch.pd.pulses import Pulses
from prpd_batch.pd.units import Scale


class File(NamedTuple):
    """One file of an archive."""

    path: str  # relative to the root, with forward slashes; inside a zip, `a.zip/b/c.PD`
    size: int
    mtime_ns: int
    version: str  # changes whenever the content may have
    container: str = ""  # the path of the zip that holds it


class FileSet(NamedTuple):
    """The files of one recording. The first gives it its path."""

    reader: str
    files: tuple[File, ...]

    @property
    def path(self) -> str:
        return self.files[0].path


@dataclass(frozen=True)
class Entry:
    """What the manifest says of a recording, with defaults in place of what it does not."""

    asset: str = ""
    channel: str = ""
    time_ns: int = 0  # UTC
    time_source: str = ""  # manifest, stem, folder or mtime
    timezone: str = "UTC"  # the zone that the time was read in
    group: str = ""
    labels: str = ""
    split: str = ""
    medium: str = ""
    origin: str = "measured"
    setup: str = ""
    phase_reference: str = "known"
    unit: str = "C"
    phase_offset_deg: float = 0.0
    charge_scales: tuple[Scale, ...] = ()
    duration_s: float = math.nan
    layout: str = ""
    frequency_hz: float = math.nan
    stated: frozenset[str] = frozenset()  # the columns for which the manifest gives a value


type Opener = Callable[[File], BufferedIOBase]


class Reader(Protocol):
    """A file format. A module with these two functions is one.

    It raises its `VERSION` whenever it can read more, which has rejected files tried again.
    """

    def find(self, files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
        """The recordings among `files` (keyed by path), by name alone: no file is opened."""

    def read(self, open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
        """Open one recording. Raises RejectedError, here or while its blocks are read."""
