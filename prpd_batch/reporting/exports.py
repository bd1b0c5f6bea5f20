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
from prpd_batch.model.families import members, representatives, require_families, telling_members
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.verdict import STATUSES
from prpd_batch.reporting.writers import Frames
from prpd_batch.settings import require_known
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.families import NEW
from prpd_batch.store.models import current_model, resolve_model
from prpd_batch.store.patterns import pattern_rows
from prpd_batch.store.recordings import (
    QUANTITIES,
    RECORDINGS,
    UNSTORED,
    census,
    own_labels_in,
    read_own_labels,
    read_recordings,
    read_unstored,
    stored_rows,
)
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import Rows
from prpd_batch.store.tree import Tree

_log = logging.getLogger(__name__)

_IDENTITY = ["path", "asset", "channel", "time"]
_PATTERNS_AT_ONCE, _ROWS_AT_ONCE = 32, 2**17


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

    def diagnoses(self) -> Frames:
        card, missing = load_card(self.snapshot, resolve_model(self.snapshot, self.model)), 0
        for recordings in self._recordings(["origin", "labels", "label_source"]):
            said = read_diagnoses(self.snapshot, card.id, recordings.index)
            missing += len(recordings) - len(said)
            frame = recordings[_IDENTITY].assign(model=card.id)
            yield frame.join(said.drop(columns=["scored", "reason"]), how="inner").assign(
                origin=recordings["origin"][said.index],
                model_origin="simulated" if card.simulated else "measured",
                reason=said["reason"],
                confirmed=own_labels_in(recordings)[said.index],
            )
        if missing:
            _log.warning(
                "%d recordings are left out: %s has not diagnosed them. Run `prpd-batch score%s`.",
                missing,
                card.id,
                f" --model {card.id}" if self.model else "",
            )

    def quantities(self) -> Frames:
        return self._recordings(["unit", "duration_s", *QUANTITIES, "origin"])

    def families(self) -> Frames:
        require_families(self.snapshot)
        every = telling_members(self.snapshot, current_model(self.snapshot) or "")
        nearest = representatives(every).drop(NEW, errors="ignore")
        for frame in self._recordings(["labels", "label_source", "origin"]):
            table = members(self.snapshot, frame.index)
            number = table["family"].astype("str").mask(table["family"] == NEW, "new")
            frame.insert(1, "family", number)
            frame.insert(2, "representative", frame.index.isin(nearest))
            yield frame.assign(distance=table["distance"])

    def files(self) -> Frames:
        """Every file that is not stored, with the reason. Its status is its state."""
        if self.assets or self.sources or self.since or self.until:
            raise UsageError("Files that are not stored can be filtered by --status alone.")
        require_known(self.statuses, ("rejected", "unrecognised", "copy"), "--status", "state")
        yield read_unstored(self.snapshot, self.statuses or UNSTORED)

    def alarms(self) -> Frames:
        """Every alarm as it stands now, closed ones last. Its status is its state."""
        require_known(self.statuses, STATES, "--status", "state of an alarm")
        assessment = assess(self.snapshot, self.settings, self.model)
        for caveat in assessment.caveats():
            _log.warning(caveat)
        frame = as_table(read_alarms(self.snapshot) | assessment.alarms)
        names = {*frame["asset"], *(asset.name for asset in assessment.outlines.values())}
        require_known(self.assets, sorted(names), "--asset", "asset")
        frame = frame[self._in_time(frame["first_seen"], frame["last_seen"])]
        filters = {"asset": self.assets, "state": self.statuses, "source": self.sources}
        for column, wanted in filters.items():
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
        yield frame.sort_values(["state", "risk"], ascending=[True, False], kind="stable")

    def patterns(self) -> xr.Dataset:
        """Read a few at a time as they are written, so that memory does not follow their number."""
        about = pandas.concat(self._recordings(["origin"]))
        patterns = Tree(self.snapshot).dataset("patterns").drop_vars("pulse_train", errors="ignore")
        rows = pattern_rows(self.snapshot, about.index)
        chosen = patterns["pattern"].to_index().searchsorted(rows)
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

    def _recordings(self, columns: Sequence[str]) -> Frames:
        card = None
        if self.statuses or self.sources:
            card = load_card(self.snapshot, resolve_model(self.snapshot, self.model))
            require_known(self.statuses, STATUSES, "--status", "status")
            confirmed = own_labels_in(census(self.snapshot).query("state == 'stored'")).unique()
            known = set(card.sources).union(*map(sources_in, confirmed))
            require_known(self.sources, sorted(known), "--source", "source")
        every = self._of_assets() if self.assets else range(RECORDINGS.length(self.snapshot))
        for start in range(0, len(every) or 1, _ROWS_AT_ONCE):
            time = read_recordings(self.snapshot, ["time"], every[start : start + _ROWS_AT_ONCE])
            rows = time.index[self._in_time(time["time"], time["time"])]
            said = read_diagnoses(self.snapshot, card.id, rows) if card else time
            if self.statuses:
                rows = said.index[said["status"].isin(self.statuses)]
            if self.sources:
                named = pandas.concat([said["labels"], read_own_labels(self.snapshot, rows)])
                wanted = [text for text in named.unique() if {*text.split("+")} & {*self.sources}]
                rows = rows[rows.isin(named.index[named.isin(wanted)])]
            yield RECORDINGS.read(self.snapshot, [*_IDENTITY, *columns], rows)

    def _of_assets(self) -> Rows:
        rows = stored_rows(self.snapshot, RECORDINGS.find(self.snapshot, "asset", self.assets))
        if len(np.unique(RECORDINGS.digests(self.snapshot, "asset", rows))) < len({*self.assets}):
            parts = (
                read_recordings(self.snapshot, ["asset"], own)
                for own in RECORDINGS.chunks(self.snapshot)
            )
            names = {name: None for part in parts for name in part["asset"].unique()}
            require_known(self.assets, list(names), "--asset", "asset")
        return rows

    def _in_time(
        self, first: "pandas.Series[pandas.Timestamp]", last: "pandas.Series[pandas.Timestamp]"
    ) -> "pandas.Series[bool]":
        since, until = self.since or pandas.Timestamp.min, self.until or pandas.Timestamp.max
        return (last >= since) & (first <= until)


TABLES = {
    "diagnoses": Selection.diagnoses,
    "quantities": Selection.quantities,
    "alarms": Selection.alarms,
    "families": Selection.families,
    "files": Selection.files,
}
