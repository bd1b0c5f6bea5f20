"""Write a table of the store to CSV or Parquet."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pandas

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.tables import BOOKKEEPING, as_table, read_alarms
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location, replacing
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.models import read_card, resolve_model
from prpd_batch.store.recordings import QUANTITIES, RECORDINGS, read_recordings
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_IDENTITY = ["path", "asset", "channel", "time"]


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
    """Write `diagnoses` or `quantities` (one row a recording) or `alarms` to .csv or .parquet."""
    path = Path(file)
    if table not in _TABLES:
        raise UsageError(f"There is no table {table!r}. Choose from {', '.join(_TABLES)}.")
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"{path} must end in .csv or .parquet.")
    frame = _TABLES[table](Store(store_location(store)).read(), model)
    for name in frame.select_dtypes("datetime"):
        frame[name] = frame[name].dt.tz_localize("UTC")
    with replacing(path) as draft:
        _WRITERS[path.suffix.lower()](frame, draft)
    simulated = frame.filter(regex="^(model_)?origin$").eq("simulated").any(axis=None)
    return Exported(table, str(path), len(frame), bool(simulated))


def _diagnoses(snapshot: Snapshot, model: str | None) -> pandas.DataFrame:
    model_id = resolve_model(snapshot, model)
    simulated = read_card(snapshot, model_id)["simulated"]
    recordings = read_recordings(snapshot, [*_IDENTITY, "origin"])
    diagnoses = read_diagnoses(snapshot, model_id).drop(columns="scored")
    frame = recordings[_IDENTITY].assign(model=model_id).join(diagnoses, how="inner")
    frame["origin"] = recordings.origin
    frame["model_origin"] = "simulated" if simulated else "measured"
    if simulated and model is None:
        frame = frame[frame.origin == "simulated"]
    if missing := len(recordings) - len(frame):
        _log.warning(
            "%d recordings are left out, as %s has not diagnosed them. Run `prpd-batch score`%s.",
            missing,
            model_id,
            f" and `export` with --model {model_id}" if model or simulated else "",
        )
    return frame


def _quantities(snapshot: Snapshot, _model: str | None) -> pandas.DataFrame:
    return read_recordings(snapshot, [*_IDENTITY, "unit", "duration_s", *QUANTITIES, "origin"])


def _alarms(snapshot: Snapshot, model: str | None) -> pandas.DataFrame:
    """Every alarm as it stands now, closed ones last."""
    assessment = assess(snapshot, load_catalog().alarms, model)
    for caveat in assessment.caveats():
        _log.warning(caveat)
    frame = as_table(read_alarms(snapshot) | assessment.alarms).drop(columns=list(BOOKKEEPING))
    about = RECORDINGS.read(snapshot, ["path", "origin"], frame["recording"])
    origins = {"": ""} | {
        model_id: "simulated" if read_card(snapshot, model_id).get("simulated") else "measured"
        for model_id in set(frame["model"]) - {""}
    }
    frame = frame.drop(columns=["first_recording", "recording", "simulated"]).assign(
        path=about["path"].array,
        origin=about["origin"].array,
        model_origin=frame["model"].map(origins).astype("str"),
    )
    return frame.sort_values(["state", "risk"], ascending=[True, False], kind="stable")


def _write_csv(frame: pandas.DataFrame, path: Path) -> None:
    # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
    text: pandas.DataFrame = frame.select_dtypes("str")
    guarded = {
        name: text[name].str.replace(r"^(\s*[=+@-]|[\t\r])", r"'\1", regex=True) for name in text
    }
    frame.assign(**guarded).to_csv(path, index=False, lineterminator="\r\n")


def _write_parquet(frame: pandas.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=False)


_TABLES = {"diagnoses": _diagnoses, "quantities": _quantities, "alarms": _alarms}
_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
