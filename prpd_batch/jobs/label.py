"""Record what an engineer has confirmed: labels, alarms that are known, and repairs."""

import getpass
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import groupby
from typing import Any

import numpy as np

from prpd_batch.alarms import feedback
from prpd_batch.alarms.assessment import assess
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.labels import settle
from prpd_batch.locations import Location
from prpd_batch.model.labelling import checked_labels, family_rows, label_entries
from prpd_batch.readers.manifest.times import parse_time
from prpd_batch.store.feedback import FeedbackEntry, add_feedback, read_feedback
from prpd_batch.store.lookup import Name, find_recordings
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_LISTED = 50


@dataclass(frozen=True)
class Feedback:
    entries: list[FeedbackEntry]  # those just made, or the history that was asked for

    def summary(self) -> str:
        lines: list[str] = []
        for _, group in groupby(
            self.entries, lambda entry: (entry.time, entry.action, entry.labels)
        ):
            first, *others = group
            shown = 0 if first.action == "family" else _LISTED
            lines += map(str, [first, *others[:shown]])
            lines += [f"  ... and {len(others) - shown:,} more"] * (len(others) > shown)
        return "\n".join(lines) or "Nothing has been labelled or acknowledged."


def label(
    recordings: Name | Iterable[Name] = (),
    labels: str | None = None,
    *,
    family: int | None = None,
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
    """Label `recordings` (paths, folders or rows) or a `family`, as `a+b` or `none`. Or acknowledge
    alarms by id. Or note that the asset `repaired`, or one `channel` of it, was mended `on` a date.

    `withdraw` takes any of these back. `history` changes nothing, and lists what was done.
    """
    is_one = isinstance(recordings, str | int | np.integer | os.PathLike)
    names: list[Any] = [recordings] if is_one else list(recordings)  # type: ignore[arg-type]
    alarm_ids = [acknowledge] if isinstance(acknowledge, str) else list(acknowledge)
    if repaired is None and (channel is not None or on is not None):
        raise UsageError("--channel and --on go with --repaired ASSET.")
    subjects = (bool(names), family is not None, bool(alarm_ids), repaired is not None)
    _check_request(subjects, labels is not None, withdraw, history)
    opened, settings, when = Store(store_location(store)), load_catalog().alarms, _moment(on)
    if history:
        return _history(opened.read(), names)
    author = by or _user()

    def relabel(snapshot: Snapshot) -> Feedback:
        given = "" if labels is None else checked_labels(snapshot, labels, new_class=new_class)
        rows = find_recordings(snapshot, names) if family is None else family_rows(snapshot, family)
        entries = label_entries(snapshot, rows, given, inherited=family is not None)
        added = add_feedback(snapshot, entries, author, note)
        settle(snapshot, rows)
        return Feedback(added)

    def amend_alarms(snapshot: Snapshot) -> Feedback:
        assessment = assess(snapshot, settings, model)
        if repaired is None:
            entries = feedback.acknowledge(assessment, alarm_ids, withdraw=withdraw)
        else:
            entries = feedback.repair(assessment, repaired, channel, when, withdraw=withdraw)
        assessment.write(snapshot)
        return Feedback(add_feedback(snapshot, entries, author, note))

    return opened.write(
        "Record an engineer's feedback", amend_alarms if any(subjects[2:]) else relabel
    )


def _check_request(subjects: Sequence[bool], labels: bool, withdraw: bool, history: bool) -> None:
    """`subjects` says whether recordings, a family, alarms and a repaired asset are named."""
    if labels + history + (any(subjects[2:]) or withdraw) != 1:
        raise UsageError(
            "Give one of --as LABELS, --withdraw, --ack ALARM, --repaired ASSET and --history."
        )
    if sum(subjects) > 1 or (history and subjects[1]):
        raise UsageError("Recordings, --family, --ack and --repaired do not go together.")
    if not history and not any(subjects):
        raise UsageError("Name the recordings to label, or a --family.")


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
