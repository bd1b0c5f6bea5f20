"""An engineer's labels, for recordings or for a whole family, as entries of the feedback table."""

from difflib import get_close_matches

from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import STARTER_FILE
from prpd_batch.model.card import load_card
from prpd_batch.model.families import place_later_recordings
from prpd_batch.model.files import read_model_file
from prpd_batch.pd.labels import NO_PD, parse_labels, sources_in
from prpd_batch.store.families import MEMBERS, family_count
from prpd_batch.store.feedback import Cells
from prpd_batch.store.models import STARTER, model_ids
from prpd_batch.store.recordings import RECORDINGS, census, stored_rows
from prpd_batch.store.snapshot import Snapshot


def checked_labels(snapshot: Snapshot, text: str, *, new_class: bool) -> str:
    """A slip of the keyboard would raise an alarm, and become a class of the next model."""
    try:
        labels = parse_labels(text)
    except ValueError as error:
        raise UsageError(f"{text!r} {error}") from None
    if not labels:
        raise UsageError("The labels are empty. Give `none` for no PD, or --withdraw to unlabel.")
    known = sorted(_known_classes(snapshot))
    if not new_class and (name := min(sources_in(labels).difference(known), default="")):
        near = get_close_matches(name, known, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(known)}."
        raise UsageError(
            f"There is no class {name!r} yet. {hint} If it is a class of its own, add --new-class."
        )
    return labels


def family_rows(snapshot: Snapshot, number: int) -> list[int]:
    place_later_recordings(snapshot)
    found = MEMBERS.find(snapshot, "family", [number] * (1 <= number <= family_count(snapshot)))
    rows: list[int] = stored_rows(snapshot, found).tolist()
    if not rows:
        raise UsageError(
            f"There is no family {number}. They run from 1 to {family_count(snapshot)}."
        )
    return rows


def label_entries(
    snapshot: Snapshot, rows: list[int], labels: str, *, inherited: bool
) -> list[Cells]:
    """Empty `labels` withdraw. A family's withdrawal leaves its members' own labels."""
    about = RECORDINGS.read(snapshot, ["asset", "path", "hash", "labels", "label_source"], rows)
    action = "family" if inherited else "label"
    if not labels:
        action, given = "withdraw", ["family"] if inherited else ["family", "engineer"]
        if (about := about[about["label_source"].isin(given)]).empty:
            raise UsageError("None of those recordings has labels that were given in that way.")
    elif inherited:
        about["labels"] = about["labels"].where(about["label_source"] == "family", "")
    return [
        {"action": action, "asset": asset, "subject": path, "recording": row, "hash": digest}
        | {"labels": labels, "previous": previous}
        for row, asset, path, digest, previous, _ in about.itertuples()
    ]


def _known_classes(snapshot: Snapshot) -> set[str]:
    """Those of the store's labels and models; the starter's until it has a model of its own."""
    in_use = census(snapshot).query("state == 'stored'")["labels"].unique()
    cards = [load_card(snapshot, name) for name in model_ids(snapshot) if name != STARTER]
    classes = [card.classes for card in cards or [read_model_file(STARTER_FILE).card]]
    return {NO_PD}.union(*map(sources_in, in_use), *classes)
