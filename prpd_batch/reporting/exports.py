"""What `export` writes: tables of recordings or alarms, or patterns, narrowed by filters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas
import xarray as xr

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.records import STATES
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.tables import BOOKKEEPING, as_table, read_alarms
from prpd_batch.errors import UsageError
from prpd_batch.model.card import load_card
from prpd_batch.model.families import members
from prpd_batch.model.setups import own_labels
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.verdict import STATUSES
from prpd_batch.settings import require_known
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.families import NEW
from prpd_batch.store.models import resolve_model
from prpd_batch.store.recordings import QUANTITIES, RECORDINGS, read_recordings, read_unstored
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.tree import Tree

_log = logging.getLogger(__name__)

_IDENTITY = ["path", "asset", "channel", "time"]
_PATTERNS_AT_ONCE = 32


@dataclass(frozen=True)
class Selection:
    """The rows that pass every filter. Within one filter, any of its values will do."""

    snapshot: Snapshot
    settings: AlarmSettings
    model: str | None
    assets: Sequence[str]
    since: pandas.Timestamp | None  # UTC
    until: pandas.Timestamp | None
    statuses: Sequence[str]
    sources: Sequence[str]

    def diagnoses(self) -> pandas.DataFrame:
        card = load_card(self.snapshot, resolve_model(self.snapshot, self.model))
        recordings = self._recordings(["origin"])
        said = read_diagnoses(self.snapshot, card.id, recordings.index)
        if missing := len(recordings) - len(said):
            _log.warning(
                "%d recordings are left out: %s has not diagnosed them. Run `prpd-batch score%s`.",
                missing,
                card.id,
                f" --model {card.id}" if self.model else "",
            )
        frame = recordings[_IDENTITY].assign(model=card.id)
        return frame.join(said.drop(columns=["scored", "reason"]), how="inner").assign(
            origin=recordings["origin"][said.index],
            model_origin="simulated" if card.simulated else "measured",
            reason=said["reason"],
            confirmed=own_labels(self.snapshot).reindex(said.index, fill_value=""),
        )

    def quantities(self) -> pandas.DataFrame:
        return self._recordings(["unit", "duration_s", *QUANTITIES, "origin"])

    def families(self) -> pandas.DataFrame:
        frame = self._recordings(["labels", "label_source", "origin"])
        table = members(self.snapshot).loc[frame.index]
        frame.insert(1, "family", table["family"].astype("str").mask(table["family"] == NEW, "new"))
        frame.insert(2, "representative", table["representative"])
        return frame.assign(distance=table["distance"])

    def files(self) -> pandas.DataFrame:
        """Every file that is not stored, with the reason. Its status is its state."""
        if self.assets or self.sources or self.since or self.until:
            raise UsageError("Files that are not stored can be filtered by --status alone.")
        require_known(self.statuses, ("rejected", "unrecognised", "copy"), "--status", "state")
        frame = read_unstored(self.snapshot)
        return frame[frame["state"].isin(self.statuses) | (not self.statuses)]

    def alarms(self) -> pandas.DataFrame:
        """Every alarm as it stands now, closed ones last. Its status is its state."""
        require_known(self.statuses, STATES, "--status", "state of an alarm")
        assessment = assess(self.snapshot, self.settings, self.model)
        for caveat in assessment.caveats():
            _log.warning(caveat)
        frame = as_table(read_alarms(self.snapshot) | assessment.alarms)
        names = {*frame["asset"], *(asset.name for asset in assessment.assets.values())}
        require_known(self.assets, sorted(names), "--asset", "asset")
        frame = frame[
            self._in_place_and_time(frame["asset"], frame["first_seen"], frame["last_seen"])
        ]
        for column, wanted in (("state", self.statuses), ("source", self.sources)):
            frame = frame[frame[column].isin(wanted) | (not wanted)]
        about = RECORDINGS.read(self.snapshot, ["path", "origin"], frame["recording"])
        origins = {"": ""} | {
            model_id: "simulated" if load_card(self.snapshot, model_id).simulated else "measured"
            for model_id in set(frame["model"]) - {""}
        }
        frame = frame.drop(
            columns=[*BOOKKEEPING, "first_recording", "recording", "simulated"]
        ).assign(
            path=about["path"].array,
            origin=about["origin"].array,
            model_origin=frame["model"].map(origins).astype("str"),
        )
        return frame.sort_values(["state", "risk"], ascending=[True, False], kind="stable")

    def patterns(self) -> xr.Dataset:
        """Read a few at a time as they are written, so that memory does not follow their number."""
        about, patterns = self._recordings(["origin"]), Tree(self.snapshot).dataset("patterns")
        chosen = np.flatnonzero(np.isin(patterns["recording"], about.index))
        patterns = (
            patterns.isel(pattern=chosen).drop_indexes(list(patterns.xindexes)).drop_encoding()
        )
        about = about.loc[patterns["recording"].to_numpy()]
        for name in ("path", "asset", "channel", "origin"):
            patterns.coords[name] = ("pattern", about[name].to_numpy(object))
        for images in patterns.data_vars.values():
            if images.ndim > 1:
                patterns[images.name] = images.variable.chunk({"pattern": _PATTERNS_AT_ONCE})
        return patterns

    def _recordings(self, columns: Sequence[str]) -> pandas.DataFrame:
        frame = read_recordings(self.snapshot, [*_IDENTITY, *columns])
        require_known(self.assets, frame["asset"].unique().tolist(), "--asset", "asset")
        frame = frame[self._in_place_and_time(frame["asset"], frame["time"], frame["time"])]
        if not self.statuses and not self.sources:
            return frame
        card = load_card(self.snapshot, resolve_model(self.snapshot, self.model))
        said = read_diagnoses(self.snapshot, card.id, frame.index)
        confirmed = own_labels(self.snapshot)
        require_known(self.statuses, STATUSES, "--status", "status")
        known = set(card.sources).union(*map(sources_in, confirmed.unique()))
        require_known(self.sources, sorted(known), "--source", "source")
        if self.statuses:
            frame = frame[frame.index.isin(said.index[said["status"].isin(self.statuses)])]
        if self.sources:
            named = pandas.concat([said["labels"], confirmed]).str.split("+").explode()
            frame = frame[frame.index.isin(named.index[named.isin(self.sources)])]
        return frame

    def _in_place_and_time(
        self,
        asset: "pandas.Series[str]",
        first: "pandas.Series[pandas.Timestamp]",
        last: "pandas.Series[pandas.Timestamp]",
    ) -> "pandas.Series[bool]":
        in_time = (last >= (self.since or pandas.Timestamp.min)) & (
            first <= (self.until or pandas.Timestamp.max)
        )
        return in_time & (asset.isin(self.assets) | (not self.assets))


TABLES = {
    "diagnoses": Selection.diagnoses,
    "quantities": Selection.quantities,
    "alarms": Selection.alarms,
    "families": Selection.families,
    "files": Selection.files,
}
