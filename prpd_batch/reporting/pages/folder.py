"""The folder that the pages go in. Whatever else is in it stays as it is."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import xxhash

from prpd_batch import __version__
from prpd_batch.errors import UsageError
from prpd_batch.locations import absolute, is_local, replacing

INDEX, MODEL_PAGE, FAMILIES_PAGE = "index.html", "model.html", "families.html"
ASSETS, PLOTS = "assets", "plots"
DATE_SCRIPT = f"{PLOTS}/prpd-date.js"
TEMPLATES = Path(__file__).with_name("templates")

# A page is ours if its head says so, and a plot or script if it has such a name.
_MARK = re.compile(rb'<meta name="generator" content="prpd-batch ([0-9a-f]{16})">')
_PLOT = re.compile(r"prpd-[0-9a-f]{16}\.(?:png|svg|css|js)")
_PAGE = re.compile(r"[a-z0-9-]+-[0-9a-f]{12}\.html")
_HEAD_BYTES, _SLUG_LENGTH = 256, 40


def digest(*parts: object) -> str:
    """Of what a file is made from, the code that makes it included."""
    return xxhash.xxh3_64_hexdigest(_makers() + msgspec.json.encode(parts))


@cache
def _makers() -> bytes:
    templates = sorted(TEMPLATES.iterdir())
    return xxhash.xxh3_64_digest(b"".join([__version__.encode(), *map(Path.read_bytes, templates)]))


def asset_page(name: str) -> str:
    """A name that is safe on any file system, and that no other asset has, in any case."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = re.sub(r"[^a-z0-9]+", "-", plain)[:_SLUG_LENGTH].strip("-") or "asset"
    return f"{ASSETS}/{slug}-{xxhash.xxh3_64_hexdigest(name.encode())[:12]}.html"


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        if not os.fspath(location) or not is_local(place := absolute(location)):
            raise UsageError(
                f"The pages go in a folder or on a mounted share, not in {location!r}."
            )
        self.root = Path(place)
        self.index = self.root / INDEX
        for folder in (self.root, self.root / ASSETS, self.root / PLOTS):
            if folder.exists() and not folder.is_dir():
                raise UsageError(f"{folder} is a file. Name another folder for the pages.")
        for name in (INDEX, MODEL_PAGE, FAMILIES_PAGE):
            self._require_ours(name)
        self._plots = {path.name for path in self.root.glob(f"{PLOTS}/*")}

    def is_current(self, page: str, made_from: str) -> bool:
        """Whether the page was made from the same things, and still has all its plots."""
        path = self.root / page
        return _mark(path) == made_from and all(
            map(self.has, _PLOT.findall(path.read_text("utf-8")))
        )

    def write_page(self, page: str, html: str) -> None:
        self._require_ours(page)
        self._write(self.root / page, html.encode())

    def plot_name(self, suffix: str, *made_from: object) -> str:
        return f"prpd-{digest(*made_from)}{suffix}"

    def has(self, plot: str) -> bool:
        return plot in self._plots

    def add(self, plot: str, content: bytes) -> None:
        self._write(self.root / PLOTS / plot, content)
        self._plots.add(plot)

    def plot(self, name: str, draw: Callable[[], bytes]) -> str:
        """Draw a plot unless it is there already."""
        if not self.has(name):
            self.add(name, draw())
        return name

    def set_date(self, now: datetime) -> None:
        """Date all pages, those too that had no need to be written again."""
        self._write(self.root / DATE_SCRIPT, f'window.reportDate = "{now.isoformat()}";\n'.encode())

    def tidy(self, pages: Collection[str]) -> None:
        """Remove our pages other than these, and our plots that none of these shows."""
        for path in self.root.glob(f"{ASSETS}/*"):
            if f"{ASSETS}/{path.name}" not in pages and _PAGE.fullmatch(path.name) and _mark(path):
                path.unlink(missing_ok=True)
        shown = {n for page in pages for n in _PLOT.findall((self.root / page).read_text("utf-8"))}
        for name in filter(_PLOT.fullmatch, self._plots - shown):
            (self.root / PLOTS / name).unlink(missing_ok=True)

    def _require_ours(self, page: str) -> None:
        if os.path.lexists(path := self.root / page) and not _mark(path):
            raise UsageError(
                f"{path} was not written by prpd-batch, and would be replaced. "
                "Move it, or name another folder with --out."
            )

    def _write(self, path: Path, content: bytes) -> None:
        """Whole or not at all, since someone may be reading."""
        with replacing(path) as draft:
            draft.write_bytes(content)


def _mark(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        found = _MARK.search(file.read(_HEAD_BYTES))
    return found[1].decode() if found else None
