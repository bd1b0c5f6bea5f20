"""Write a table of the store to CSV or Parquet."""

from dataclasses import dataclass
from pathlib import Path

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location, replacing
from prpd_batch.reporting.exports import TABLES, WRITERS
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class Exported:
    table: str
    file: str
    rows: int
    simulated: bool  # the data or the model

    def summary(self) -> str:
        origin = " (from simulated data)" if self.simulated else ""
        return f"Wrote {self.rows:,} rows of {self.table}{origin} to {self.file}"


def export(
    table: str, file: Location, *, model: str | None = None, store: Location | None = None
) -> Exported:
    """Write `alarms`, or `diagnoses`, `quantities` or `families` (one row a recording)."""
    path = Path(file)
    if table not in TABLES:
        raise UsageError(f"There is no table {table!r}. Choose from {', '.join(TABLES)}.")
    if path.suffix.lower() not in WRITERS:
        raise UsageError(f"{path} must end in .csv or .parquet.")
    frame = TABLES[table](Store(store_location(store)).read(), load_catalog().alarms, model)
    for name in frame.select_dtypes("datetime"):
        frame[name] = frame[name].dt.tz_localize("UTC")
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](frame, draft)
    simulated = frame.filter(regex="^(model_)?origin$").eq("simulated").any(axis=None)
    return Exported(table, str(path), len(frame), bool(simulated))
