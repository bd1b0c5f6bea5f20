"""The tables that `export` writes, and their file formats."""

import logging
from pathlib import Path

import pandas

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.tables import BOOKKEEPING, as_table, read_alarms
from prpd_batch.model.card import load_card
from prpd_batch.model.families import members
from prpd_batch.model.setups import own_labels
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.families import NEW
from prpd_batch.store.models import resolve_model
from prpd_batch.store.recordings import QUANTITIES, RECORDINGS, read_recordings
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_IDENTITY = ["path", "asset", "channel", "time"]


def _diagnoses(snapshot: Snapshot, _settings: AlarmSettings, model: str | None) -> pandas.DataFrame:
    model_id = resolve_model(snapshot, model)
    simulated = load_card(snapshot, model_id).simulated
    recordings = read_recordings(snapshot, [*_IDENTITY, "origin"])
    diagnoses = read_diagnoses(snapshot, model_id).drop(columns="scored")
    frame = recordings[_IDENTITY].assign(model=model_id).join(diagnoses, how="inner")
    frame["origin"] = recordings.origin
    frame["model_origin"] = "simulated" if simulated else "measured"
    # Last, so that the columns before them keep their places.
    frame["reason"] = frame.pop("reason")
    frame["confirmed"] = own_labels(snapshot).reindex(frame.index, fill_value="")
    if missing := len(recordings) - len(frame):
        _log.warning(
            "%d recordings are left out, as %s has not diagnosed them. Run `prpd-batch score`%s.",
            missing,
            model_id,
            f" and `export` with --model {model_id}" if model else "",
        )
    return frame


def _quantities(
    snapshot: Snapshot, _settings: AlarmSettings, _model: str | None
) -> pandas.DataFrame:
    return read_recordings(snapshot, [*_IDENTITY, "unit", "duration_s", *QUANTITIES, "origin"])


def _alarms(snapshot: Snapshot, settings: AlarmSettings, model: str | None) -> pandas.DataFrame:
    """Every alarm as it stands now, closed ones last."""
    assessment = assess(snapshot, settings, model)
    for caveat in assessment.caveats():
        _log.warning(caveat)
    frame = as_table(read_alarms(snapshot) | assessment.alarms).drop(columns=list(BOOKKEEPING))
    about = RECORDINGS.read(snapshot, ["path", "origin"], frame["recording"])
    origins = {"": ""} | {
        model_id: "simulated" if load_card(snapshot, model_id).simulated else "measured"
        for model_id in set(frame["model"]) - {""}
    }
    frame = frame.drop(columns=["first_recording", "recording", "simulated"]).assign(
        path=about["path"].array,
        origin=about["origin"].array,
        model_origin=frame["model"].map(origins).astype("str"),
    )
    return frame.sort_values(["state", "risk"], ascending=[True, False], kind="stable")


def _families(snapshot: Snapshot, _settings: AlarmSettings, _model: str | None) -> pandas.DataFrame:
    table = members(snapshot)
    about = read_recordings(snapshot, [*_IDENTITY, "labels", "label_source", "origin"])
    about.insert(1, "family", table["family"].astype("str").mask(table["family"] == NEW, "new"))
    about.insert(2, "representative", table["representative"])
    return about.assign(distance=table["distance"])


def _write_csv(frame: pandas.DataFrame, path: Path) -> None:
    # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
    text: pandas.DataFrame = frame.select_dtypes("str")
    guarded = {
        name: text[name].str.replace(r"^(\s*[=+@-]|[\t\r])", r"'\1", regex=True) for name in text
    }
    frame.assign(**guarded).to_csv(path, index=False, lineterminator="\r\n")


def _write_parquet(frame: pandas.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=False)


TABLES = {
    "diagnoses": _diagnoses,
    "quantities": _quantities,
    "alarms": _alarms,
    "families": _families,
}
WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
