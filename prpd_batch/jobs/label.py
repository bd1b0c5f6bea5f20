"""Record what an engineer has confirmed: labels, alarms that are known, and repairs."""

import getpass
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from difflib import get_close_matches
from typing import Any

import numpy as np

from prpd_batch.alarms import feedback
from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.feedback import Cells
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.model.card import load_card
from prpd_batch.pd.labels import sources_in
from prpd_batch.readers.manifest.cells import parse_labels
from prpd_batch.readers.manifest.times import parse_time
from prpd_batch.store.feedback import FeedbackEntry, add_feedback, read_feedback
from prpd_batch.store.lookup import Name, find_recordings
from prpd_batch.store.models import model_ids
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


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
    repaired: str | None = None,
    channel: str | None = None,
    on: str | date | None = None,
    history: bool = False,
    new_class: bool = False,
    note: str = "",
    by: str | None = None,
    model: str | None = None,
    store: Location | None = None,
) -> Feedback:
    """Label `recordings` (paths, folders or rows) as `a+b` or `none`, acknowledge alarms by id, or
    note that the asset `repaired`, or one `channel` of it, was mended `on` a date (by default now).

    `withdraw` takes any of these back. `history` changes nothing, and lists what was done.
    """
    is_one = isinstance(recordings, str | int | np.integer | os.PathLike)
    names: list[Any] = [recordings] if is_one else list(recordings)  # type: ignore[arg-type]
    alarm_ids = [acknowledge] if isinstance(acknowledge, str) else list(acknowledge)
    if repaired is None and (channel is not None or on is not None):
        raise UsageError("--channel and --on go with --repaired ASSET.")
    _check_request(
        len(names), labels is not None, withdraw, history, bool(alarm_ids), repaired is not None
    )
    opened = Store(store_location(store))
    if history:
        return _history(opened.read(), names)
    given, when, settings = (
        "" if labels is None else _parsed(labels),
        _moment(on),
        load_catalog().alarms,
    )

    def change(snapshot: Snapshot) -> Feedback:
        if names:
            if not new_class:
                _refuse_new_classes(snapshot, given)
            entries = _relabel(snapshot, find_recordings(snapshot, names), given)
        else:
            assessment = assess(snapshot, settings, model)
            if repaired is None:
                entries = feedback.acknowledge(assessment, alarm_ids, withdraw=withdraw)
            else:
                entries = feedback.repair(assessment, repaired, channel, when, withdraw=withdraw)
            assessment.write(snapshot)
        return Feedback(add_feedback(snapshot, entries, by or _user(), note))

    return opened.write("Record an engineer's feedback", change)


def _check_request(
    names: int, labels: bool, withdraw: bool, history: bool, *on_alarms: bool
) -> None:
    if labels + history + (sum(on_alarms) or withdraw) != 1:
        raise UsageError(
            "Give one of --as LABELS, --withdraw, --ack ALARM, --repaired ASSET and --history."
        )
    if not history and bool(names) == any(on_alarms):
        raise UsageError(
            "--ack and --repaired take no recordings." if names else "Name the recordings to label."
        )


def _moment(on: str | date | None) -> datetime | None:
    try:
        moment = None if on is None else parse_time(str(on).strip())
    except ValueError as error:
        raise UsageError(f"--on {on!r} {error}") from None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def _history(snapshot: Snapshot, names: Sequence[Name]) -> Feedback:
    entries = read_feedback(snapshot)
    if not names:
        return Feedback(entries)
    hashes = set(RECORDINGS.read(snapshot, ["hash"], find_recordings(snapshot, names))["hash"])
    return Feedback([entry for entry in entries if entry.hash in hashes and not entry.repaired])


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


def _refuse_new_classes(snapshot: Snapshot, labels: str) -> None:
    """A slip of the keyboard would raise an alarm, and become a class of the next model."""
    in_use = read_recordings(snapshot, ["labels"])["labels"].unique()
    known = {"none", *(name for text in in_use for name in sources_in(text))}
    known.update(*(load_card(snapshot, model_id).classes for model_id in model_ids(snapshot)))
    for name in sorted(sources_in(labels) - known):
        near = get_close_matches(name, sorted(known), n=1, cutoff=0.6)
        hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(sorted(known))}."
        raise UsageError(
            f"There is no class {name!r} yet. {hint} If it is a class of its own, add --new-class."
        )


def _relabel(snapshot: Snapshot, rows: list[int], labels: str) -> list[Cells]:
    """Empty `labels` withdraw the engineer's."""
    names = ["asset", "path", "hash", "labels", "label_source", "hash_key"]
    about = RECORDINGS.read(snapshot, names, rows)
    if not labels and (about := about[about["label_source"] == "engineer"]).empty:
        raise UsageError("None of those recordings has labels that were given with `label`.")
    # Earlier readings of the same pulses too, since ingest passes labels on from any of them.
    keys = RECORDINGS.read(snapshot, ["hash_key", "state"])
    same = keys.index[keys["hash_key"].isin(about["hash_key"]) & (keys["state"] != "copy")]
    cells: Cells = {"labels": labels, "label_source": "engineer"}
    if not labels:  # with its digest gone, the next ingest applies the manifest's row again
        cells |= {"label_source": "manifest", "entry_key": 0}
    RECORDINGS.write(snapshot, same, {name: [value] * len(same) for name, value in cells.items()})
    action = "label" if labels else "withdraw"
    return [
        {"action": action, "asset": asset, "subject": path, "recording": row, "hash": digest}
        | {"labels": labels, "previous": previous}
        for row, asset, path, digest, previous, *_ in about.itertuples()
    ]
