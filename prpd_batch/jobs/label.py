"""Record what an engineer has confirmed: the labels of recordings, and alarms that are known."""

import getpass
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.ledger import acknowledged
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.pd.labels import sources_in
from prpd_batch.readers.manifest.cells import parse_labels
from prpd_batch.store.feedback import FEEDBACK, FeedbackEntry, read_feedback
from prpd_batch.store.lookup import Name, find_recordings
from prpd_batch.store.models import model_ids, read_card
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

type _Cells = dict[str, Any]


@dataclass(frozen=True)
class Feedback:
    entries: list[FeedbackEntry]  # those just made, or the history that was asked for

    def summary(self) -> str:
        return "\n".join(map(str, self.entries)) or "Nothing has been labelled or acknowledged."


def label(
    recordings: Name | Iterable[Name] = (),
    labels: str | None = None,
    *,
    withdraw: bool = False,
    acknowledge: str | Iterable[str] = (),
    history: bool = False,
    new_class: bool = False,
    note: str = "",
    by: str | None = None,
    model: str | None = None,
    store: Location | None = None,
) -> Feedback:
    """Label `recordings` (paths, folders or rows) as `a+b` or `none`, or acknowledge alarms by id.

    `withdraw` gives the manifest its say again. `history` changes nothing, and lists what was done.
    """
    is_one = isinstance(recordings, str | int | np.integer | os.PathLike)
    names: list[Any] = [recordings] if is_one else list(recordings)  # type: ignore[arg-type]
    alarm_ids = [acknowledge] if isinstance(acknowledge, str) else list(acknowledge)
    if (labels is not None) + withdraw + bool(alarm_ids) + history != 1:
        raise UsageError("Give one of --as LABELS, --withdraw, --ack ALARM and --history.")
    if not history and bool(names) == bool(alarm_ids):
        raise UsageError("--ack takes no recordings." if names else "Name the recordings to label.")
    opened = Store(store_location(store))
    if history:
        return _history(opened.read(), names)
    given = "" if labels is None else _parsed(labels)
    signature = {"time": time.time_ns(), "by": by or _user(), "note": note}

    def change(snapshot: Snapshot) -> Feedback:
        if alarm_ids:
            entries = _acknowledge(snapshot, alarm_ids, model)
        else:
            if not new_class:
                _refuse_misspelling(snapshot, given)
            entries = _relabel(snapshot, find_recordings(snapshot, names), given)
        first = FEEDBACK.length(snapshot)
        rows = [entry | signature for entry in entries]
        FEEDBACK.append(snapshot, {name: [row[name] for row in rows] for name in FEEDBACK.columns})
        return Feedback(read_feedback(snapshot, np.arange(first, first + len(rows))))

    return opened.write("Record an engineer's feedback", change)


def _history(snapshot: Snapshot, names: Sequence[Name]) -> Feedback:
    entries = read_feedback(snapshot)
    if not names:
        return Feedback(entries)
    hashes = set(RECORDINGS.read(snapshot, ["hash"], find_recordings(snapshot, names))["hash"])
    return Feedback([entry for entry in entries if entry.hash in hashes])


def _user() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user may have no name
        return "unnamed"


def _parsed(labels: str) -> str:
    try:
        if parsed := parse_labels(labels):
            return parsed
    except ValueError as error:
        raise UsageError(f"{labels!r} {error}") from None
    raise UsageError("The labels are empty. Give `none` for no PD, or --withdraw to unlabel.")


def _refuse_misspelling(snapshot: Snapshot, labels: str) -> None:
    """A slip of the keyboard would become a class of the next model."""
    in_use = read_recordings(snapshot, ["labels"])["labels"].unique()
    known = {"none", *(name for text in in_use for name in sources_in(text))}
    known.update(*(read_card(snapshot, model_id)["classes"] for model_id in model_ids(snapshot)))
    for name in sorted(sources_in(labels) - known):
        if near := get_close_matches(name, sorted(known), n=1, cutoff=0.7):
            raise UsageError(
                f"There is no class {name!r} yet. Did you mean {near[0]!r}? "
                "If it is a class of its own, add --new-class."
            )


def _relabel(snapshot: Snapshot, rows: list[int], labels: str) -> list[_Cells]:
    """Empty `labels` withdraw the engineer's."""
    names = ["asset", "path", "hash", "labels", "label_source", "hash_key"]
    about = RECORDINGS.read(snapshot, names, rows)
    if not labels and (about := about[about["label_source"] == "engineer"]).empty:
        raise UsageError("None of those recordings has labels that were given with `label`.")
    # Earlier readings of the same pulses too, since ingest passes labels on from any of them.
    keys = RECORDINGS.read(snapshot, ["hash_key", "state"])
    same = keys.index[keys["hash_key"].isin(about["hash_key"]) & (keys["state"] != "copy")]
    cells: _Cells = {"labels": labels, "label_source": "engineer"}
    if not labels:  # with its digest gone, the next ingest applies the manifest's row again
        cells |= {"label_source": "manifest", "entry_key": 0}
    RECORDINGS.write(snapshot, same, {name: [value] * len(same) for name, value in cells.items()})
    action = "label" if labels else "withdraw"
    return [
        {"action": action, "asset": asset, "subject": path, "recording": row, "hash": digest}
        | {"labels": labels, "previous": previous}
        for row, asset, path, digest, previous, *_ in about.itertuples()
    ]


def _acknowledge(snapshot: Snapshot, alarm_ids: list[str], model: str | None) -> list[_Cells]:
    assessment = assess(snapshot, load_catalog().alarms, model)
    alarms, entries = assessment.alarms, []
    standing = {alarm.id: row for row, alarm in alarms.items() if alarm.state != "closed"}
    for alarm_id in dict.fromkeys(text.strip().lower() for text in alarm_ids):
        if alarm_id not in standing:
            raise UsageError(
                f"No open alarm has the id {alarm_id!r}. `prpd-batch status` lists them."
            )
        alarm = alarms[standing[alarm_id]] = acknowledged(alarms[standing[alarm_id]])
        entries.append(
            {"action": "acknowledge", "asset": alarm.asset, "subject": alarm.id, "hash": ""}
            | {"recording": alarm.recording, "labels": alarm.source, "previous": ""}
        )
    assessment.write(snapshot)
    return entries
