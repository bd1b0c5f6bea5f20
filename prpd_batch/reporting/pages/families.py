"""The page from which an engineer labels whole families."""

from collections.abc import Sequence

from prpd_batch.model.families import Family
from prpd_batch.reporting.pages.folder import FAMILIES_PAGE, Folder, digest
from prpd_batch.reporting.pages.pictures import draw_pictures
from prpd_batch.reporting.pages.render import write_page
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot


def write_families_page(folder: Folder, snapshot: Snapshot, families: Sequence[Family]) -> None:
    made_from = digest(families)
    if folder.is_current(FAMILIES_PAGE, made_from):
        return
    rows = sorted({row for one in families for row in (one.representative_row, *one.distant_rows)})
    write_page(
        folder,
        FAMILIES_PAGE,
        "families.html",
        made_from,
        families=families,
        about=RECORDINGS.read(snapshot, ["path", "asset", "time", "origin"], rows).to_dict("index"),
        pictures=draw_pictures(snapshot, dict.fromkeys(rows, folder)),
        caveats=[],
    )
