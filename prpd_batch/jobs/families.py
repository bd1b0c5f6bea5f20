"""Group the stored recordings by how they look, and write the page from which to label them."""

from dataclasses import dataclass

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.model.families import (
    MAX_FAMILIES,
    Family,
    describe,
    embedding_name,
    group,
    shown_rows,
)
from prpd_batch.model.scoring import Scorer
from prpd_batch.model.starter import resolve_or_start
from prpd_batch.reporting.pages.families import write_families_page
from prpd_batch.reporting.pages.folder import FAMILIES_PAGE, Folder
from prpd_batch.store.families import NEW, replace_families
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class Families:
    recordings: int
    families: list[Family]
    page: str

    def summary(self) -> str:
        found = [family for family in self.families if family.number != NEW]
        lines = [f"{self.recordings:,} recordings fall into {len(found):,} families:"]
        lines += [
            f"  {one.number:>3}  {one.recordings:>7,} like {one.representative}"
            + (f" (suggested: {one.suggested})" if one.suggested else "")
            for one in found
        ]
        if new := self.recordings - sum(family.recordings for family in found):
            lines.append(f"{new:,} fit none of them, and are shown as new.")
        lines.append(f"Open {self.page}")
        lines.append("Then, for each family: prpd-batch label --family N --as LABELS")
        return "\n".join(lines)


def families(
    count: int = 30, *, out: Location | None = None, store: Location | None = None
) -> Families:
    """Replace the store's families with at most `count` new ones. Labels stay as they are.

    The page goes to `out`, by default the catalog's folder for the report.
    """
    if not 1 <= count <= MAX_FAMILIES:
        raise UsageError(f"--count must be from 1 to {MAX_FAMILIES:,}, not {count}.")
    opened, catalog = Store(store_location(store)), load_catalog()
    folder = Folder(catalog.report if out is None else out)
    space, table = group(opened.read(), count)
    opened.write(
        "Find families", lambda new: replace_families(new, vars(space), embedding_name(), table)
    )

    model_id = resolve_or_start(opened, None)
    shown = [row for _, own in table.groupby("family") for row in shown_rows(own)]
    Scorer(opened, catalog.media).score(model_id, shown)
    found = opened.write("Describe the families", lambda new: describe(new, model_id))
    write_families_page(folder, opened.read(), found)
    return Families(len(table), found, str(folder.root / FAMILIES_PAGE))
