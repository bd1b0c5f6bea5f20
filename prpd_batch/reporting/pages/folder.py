"""The folder that the pages go in. Whatever else is in it stays as it is."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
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
_PLOT = re.compile(rb"prpd-[0-9a-f]{16}\.(?:png|svg|css|js)")
_PAGE = re.compile(r"[a-z0-9-]+-[0-9a-f]{12}\.html")
_HEAD_BYTES, _SLUG_LENGTH = 256, 40
_END = b"</html>"
_PAGE_LIST = f"{PLOTS}/prpd-pages.json"


class _Page(msgspec.Struct, array_like=True, gc=False):
    version: tuple[int, int]  # its file's modification time and size
    made_from: str  # empty if it is not ours, or not whole
    plots: tuple[str, ...]


def digest(*parts: object) -> str:
    """Of what a file is made from, the code that makes it included."""
    return xxhash.xxh3_64_hexdigest(_makers() + msgspec.json.encode(parts))


@cache
def _makers() -> bytes:
    templates = sorted(TEMPLATES.iterdir())
    return xxhash.xxh3_64_digest(b"".join([__version__.encode(), *map(Path.read_bytes, templates)]))


def plot_name(suffix: str, *made_from: object) -> str:
    return f"prpd-{digest(*made_from)}{suffix}"


@cache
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
        self._plots = set(_names_in(self.root / PLOTS))
        self._seen: dict[str, _Page] = {}

    def is_current(self, page: str, made_from: str) -> bool:
        """Whether the page was made from the same things, and still has all its plots."""
        found = self._look_at(page)
        return bool(found and found.made_from == made_from and self._plots.issuperset(found.plots))

    def read_page(self, page: str) -> bytes:
        """Empty unless it is ours, and whole."""
        try:
            html = (self.root / page).read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            return b""
        is_whole = html[-_HEAD_BYTES:].rstrip().endswith(_END) and b"\0" not in html
        return html if is_whole and _MARK.search(html[:_HEAD_BYTES]) else b""

    def write_page(self, page: str, html: bytes) -> None:
        self._require_ours(page)
        self._note(page, self._write(self.root / page, html), html)

    def image_name(self, *made_from: object) -> str:
        return plot_name(".png", *made_from)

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
        for name in _names_in(self.root / ASSETS):
            page = f"{ASSETS}/{name}"
            if page not in pages and _PAGE.fullmatch(name) and self.read_page(page):
                (self.root / page).unlink(missing_ok=True)
        kept = {page: self._seen.get(page) or self._look_at(page) for page in pages}
        shown = set().union(*(found.plots for found in kept.values() if found))
        for name in self._plots - shown:
            if _PLOT.fullmatch(name.encode()):
                (self.root / PLOTS / name).unlink(missing_ok=True)
        kept.pop(INDEX, None)  # which is written every time
        if kept != self._listed:
            self._write(self.root / _PAGE_LIST, msgspec.json.encode(kept))

    @cached_property
    def _listed(self) -> dict[str, _Page]:
        """What the last report knew of each page, which spares reading those that are as then."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.root / _PAGE_LIST).read_bytes(), type=dict[str, _Page])
        return {}

    def _look_at(self, page: str) -> _Page | None:
        try:
            status = os.stat(f"{self.root}/{page}")  # noqa: PTH116, as a Path costs thrice this
        except FileNotFoundError:
            return None
        listed = self._listed.get(page)
        if listed and listed.version == (status.st_mtime_ns, status.st_size):
            return self._seen.setdefault(page, listed)
        return self._note(page, status, self.read_page(page))

    def _note(self, page: str, status: os.stat_result, html: bytes) -> _Page:
        mark, plots = _MARK.search(html[:_HEAD_BYTES]), sorted(set(_PLOT.findall(html)))
        found = self._seen[page] = _Page(
            (status.st_mtime_ns, status.st_size),
            mark[1].decode() if mark else "",
            tuple(name.decode() for name in plots),
        )
        return found

    def _require_ours(self, page: str) -> None:
        if os.path.lexists(path := self.root / page) and not _may_replace(path):
            raise UsageError(
                f"{path} was not written by prpd-batch, and would be replaced. "
                "Move it, or name another folder with --out."
            )

    def _write(self, path: Path, content: bytes) -> os.stat_result:
        """Whole or not at all, since someone may be reading."""
        with replacing(path) as draft:
            draft.write_bytes(content)
            return draft.stat()


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208


def _may_replace(path: Path) -> bool:
    """It is ours, or holds nothing, as after a power cut."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return bool(_MARK.search(head)) or not head.strip(b"\0")
