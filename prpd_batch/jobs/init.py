"""Write a site: its catalog, its workflows, and the files that schedule them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from prpd_batch.catalog import FILE_NAME
from prpd_batch.locations import Location, absolute

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the checkout's own files, so that there is one copy to keep right.
TEMPLATES = _PACKAGE / "site" if (_PACKAGE / "site").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Site:
    folder: str
    written: list[str]
    kept: list[str]  # these were there already

    def summary(self) -> str:
        lines = [f"Wrote {len(self.written)} files to {self.folder}"]
        if self.kept:
            lines.append(f"Left as they were: {', '.join(self.kept)}")
        lines += [
            f"Check the archives in {FILE_NAME}. Then, in that folder:",
            "  prpd-batch run nightly   every night; cluster/ has files that schedule it",
            "  prpd-batch families      to label the recordings, and then `prpd-batch train`",
        ]
        return "\n".join(lines)


def init(
    directory: Location = ".", *, archive: Location | None = None, store: Location | None = None
) -> Site:
    """Write whichever of a site's files `directory` lacks. None is ever replaced."""
    folder = Path(directory).expanduser().resolve()
    templates = [TEMPLATES / FILE_NAME]
    for name in ("workflows", "cluster"):
        templates += sorted(path for path in (TEMPLATES / name).rglob("*") if path.is_file())

    written, kept = [], []
    for template in templates:
        name = template.relative_to(TEMPLATES).as_posix()
        if (folder / name).exists():
            kept.append(name)
            continue
        text = template.read_text("utf-8")
        if name == FILE_NAME:
            text = _named(_named(text, "store", store, folder), "archives", archive, folder)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", newline="\n")
        written.append(name)
    if archive is None and FILE_NAME in written:
        (folder / "archive").mkdir(exist_ok=True)
    return Site(str(folder), written, kept)


def _named(catalog: str, key: str, location: Location | None, folder: Path) -> str:
    """Edited as text, which keeps the comments. Within the site a path stays relative."""
    if location is None:
        return catalog
    place = absolute(location)
    if Path(place).is_relative_to(folder):
        place = Path(place).relative_to(folder).as_posix()
    value = json.dumps([place] if key == "archives" else place, ensure_ascii=False)
    return re.sub(rf"(?<=    {key}: )\S+", lambda _: value, catalog, count=1)
