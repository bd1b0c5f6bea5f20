"""The page from which an engineer labels whole families."""

from collections.abc import Sequence

from prpd_batch.model.families import Family
from prpd_batch.reporting.pages.folder import FAMILIES_PAGE, Folder, digest
from prpd_batch.reporting.pages.render import render
from prpd_batch.store.snapshot import Snapshot


def write_families_page(folder: Folder, snapshot: Snapshot, families: Sequence[Family]) -> None:
    made_from = digest(families)
    if folder.is_current(FAMILIES_PAGE, made_from):
        return
    from prpd_batch.reporting.pages.recordings import plot_recordings  # and with it Matplotlib

    rows = sorted({row for one in families for row in (one.representative_row, *one.distant_rows)})
    about, plots = plot_recordings(folder, snapshot, rows) if rows else ({}, {})
    html = render(
        "families.html", made_from, families=families, about=about, plots=plots, caveats=[]
    )
    folder.write_page(FAMILIES_PAGE, html)
