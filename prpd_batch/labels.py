"""Settles each recording's labels, group and split from its manifests, copies and engineers.

Each row of `recordings` keeps what its own manifest says in the `stated_*` columns. Rows with the
same pulses, in any archive and in any format, are settled together and get the same values.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.pd.labels import labels_or_blank
from prpd_batch.pd.pulses import key_of_hash
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.recordings import RECORDINGS, census, in_state, rows_in_state
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_SETTLED = ["labels", "label_source", "group", "split"]
STATED = ["stated_labels", "stated_group", "stated_split"]
_ROWS_AT_ONCE = 2**17


def settle(snapshot: Snapshot, rows: ArrayLike) -> None:
    """Settle these rows again, and all others with the same pulses.

    Labels: an engineer's, else the manifests' if they agree, else those of the recording's family.
    Group: the stated one, joined to any other stated for the same pulses, else the asset.
    Split: `test` if any manifest says so.
    """
    record_statements(snapshot)
    linked = RECORDINGS.where(snapshot, "same_pulses_key", lambda keys: keys != 0)
    keys = RECORDINGS.read(snapshot, ["hash_key", "same_pulses_key"], linked)
    aliases: dict[int, int] = dict(keys.to_numpy().tolist())
    pulses = list(_with_same_pulses(snapshot, np.asarray(rows, np.int64), aliases))
    links = snapshot.attrs(RECORDINGS.path).get("linked_groups")
    if pulses and (links is None or any(is_shared for _, is_shared in pulses)):
        links, regrouped = _relink_groups(snapshot, links, linked, aliases)
        pulses += _with_same_pulses(snapshot, regrouped, aliases)
    for same, _ in pulses:
        names = ["path", "asset", "state", "hash", "hash_key", *STATED, *_SETTLED]
        table = RECORDINGS.read(snapshot, names, in_state(snapshot, same, "stored", "copy"))
        table["pulses"] = _pulses_keys(table["hash_key"].to_numpy(), aliases)
        table = table.sort_values("state", kind="stable")
        feedback = _feedback(snapshot, RECORDINGS.array(snapshot, "hash", same), aliases)
        settled = _settled(table, feedback, links or {})
        changed = settled[(settled != table[_SETTLED].astype("str")).any(axis=1)].sort_index()
        RECORDINGS.write(snapshot, changed.index, changed)
    census(snapshot)  # so that readers find it made


def _with_same_pulses(
    snapshot: Snapshot, rows: NDArray[np.int64], aliases: dict[int, int]
) -> Iterator[tuple[NDArray[np.int64], bool]]:
    """Some at a time, all rows with the pulses of these, and whether any pulses are in several.

    Only those can join groups, or have done so.
    """
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        hashes = _all_forms(snapshot, rows[start : start + _ROWS_AT_ONCE], aliases)
        same = RECORDINGS.find(snapshot, "hash_key", hashes)
        yield same, len(same) > len(hashes) or not aliases.keys().isdisjoint(hashes.tolist())


def _relink_groups(
    snapshot: Snapshot,
    known: dict[str, str] | None,
    linked: NDArray[np.int64],
    aliases: dict[int, int],
) -> tuple[dict[str, str], NDArray[np.int64]]:
    """Store the links as they are now. Returns them, and the rows of groups whose links changed."""
    links = _linked_groups(snapshot, linked, aliases)
    if links != known:
        snapshot.set_attrs(RECORDINGS.path, {"linked_groups": links})
    moved = {name for link in (known or {}).items() ^ links.items() for name in link}
    return links, RECORDINGS.find(snapshot, "group", sorted(moved))


def record_statements(snapshot: Snapshot) -> None:
    """Fill the `stated_*` columns of a store that was written without them, once."""
    if snapshot.attrs(RECORDINGS.path).get("has_statements"):
        return
    given = FEEDBACK.read(snapshot, ["action", "hash", "previous"])
    previous = given[given["action"] == "label"].groupby("hash")["previous"].first()
    for rows in RECORDINGS.chunks(snapshot):
        table = RECORDINGS.read(snapshot, ["hash", "asset", "entry_key", *_SETTLED], rows)
        # Such a store overwrote the manifest's label, and cleared the digest on its withdrawal.
        overwritten = (table["label_source"] == "engineer") | (table["entry_key"] == 0)
        labels = table["labels"].mask(overwritten, table["hash"].map(previous).fillna(""))
        stated = {
            "stated_labels": labels.map({text: labels_or_blank(text) for text in labels.unique()}),
            "stated_group": table["group"].mask(table["group"] == table["asset"], ""),
            "stated_split": table["split"],
        }
        RECORDINGS.write(snapshot, rows, stated)
    snapshot.set_attrs(RECORDINGS.path, {"has_statements": True})


def _pulses_keys(hash_keys: NDArray[np.uint64], aliases: dict[int, int]) -> NDArray[np.uint64]:
    """One key for all forms of the same pulses."""
    keys = hash_keys.copy()
    aliased = np.isin(keys, np.fromiter(aliases, np.uint64))
    keys[aliased] = np.array([aliases[key] for key in keys[aliased].tolist()], np.uint64)
    return keys


def _all_forms(
    snapshot: Snapshot, rows: NDArray[np.int64], aliases: dict[int, int]
) -> NDArray[np.uint64]:
    """The hash keys of these rows, and of their pulses in other forms. A row with none has 0."""
    pulses = _pulses_keys(RECORDINGS.array(snapshot, "hash_key", rows), aliases)
    forms = np.fromiter(aliases, np.uint64)
    keys = np.union1d(pulses, forms[np.isin(_pulses_keys(forms, aliases), pulses)])
    return keys.compress((keys != 0) & np.isin(_pulses_keys(keys, aliases), pulses))


def _linked_groups(
    snapshot: Snapshot, linked: NDArray[np.int64], aliases: dict[int, int]
) -> dict[str, str]:
    """For each group that shares pulses with others, the first name among them all."""
    sharing = np.concatenate([rows_in_state(snapshot, "copy"), linked])
    sharing = sharing[RECORDINGS.array(snapshot, "stated_group", sharing) != ""]
    same = RECORDINGS.find(snapshot, "hash_key", _all_forms(snapshot, sharing, aliases))
    live = in_state(snapshot, same, "stored", "copy")
    table = RECORDINGS.read(snapshot, ["stated_group"], live)
    table["pulses"] = _pulses_keys(RECORDINGS.array(snapshot, "hash_key", live), aliases)
    stated = table[table["stated_group"] != ""].drop_duplicates()
    stated = stated[stated["pulses"].duplicated(keep=False)]
    members: dict[str, set[str]] = {}
    for names in set(stated.groupby("pulses")["stated_group"].agg(frozenset)):
        joined = set(names).union(*(members.get(name, ()) for name in names))
        members |= dict.fromkeys(joined, joined)
    return {name: min(joined) for name, joined in members.items()}


def _feedback(
    snapshot: Snapshot, hashes: ArrayLike, aliases: dict[int, int]
) -> dict[str, dict[int, str]]:
    """The labels that stand for these hashes, by action and by key of the pulses."""
    standing: dict[str, dict[int, str]] = {"label": {}, "family": {}}
    rows = FEEDBACK.find(snapshot, "hash", hashes)
    entries: Iterable[Any] = FEEDBACK.read(snapshot, ["action", "hash", "labels"], rows).to_numpy()
    for action, digest, text in entries:
        if action == "withdraw" or action in standing:
            key = aliases.get(key_of_hash(digest), key_of_hash(digest))
            if action == "withdraw":
                for given in standing.values():
                    given.pop(key, None)
            elif labels := labels_or_blank(text):
                standing[action][key] = labels
    return standing


def _settled(
    table: pandas.DataFrame, feedback: dict[str, dict[int, str]], links: dict[str, str]
) -> pandas.DataFrame:
    """`table` has the stored rows before the copies."""
    same = table["pulses"]
    stated = table[[*STATED, "asset"]].replace("", None).groupby(same)
    first = stated.transform("first")
    disputed = stated["stated_labels"].transform("nunique") > 1
    engineer, family = (
        pandas.Series([feedback[action].get(key) for key in same.tolist()], table.index, "str")
        for action in ("label", "family")
    )
    for _, rows in table[disputed & engineer.isna()].groupby("pulses"):
        _log.warning(
            "%s and its copies are labelled %s. It counts as unlabelled until they agree.",
            rows["path"].iloc[0],
            " and ".join(sorted(set(rows["stated_labels"]) - {""})),
        )
    own = engineer.fillna(first["stated_labels"].mask(disputed, ""))
    is_test = (table["stated_split"] == "test").groupby(same).transform("any")
    group = first["stated_group"].fillna(first["asset"]).fillna("")
    sources = [engineer.notna(), own.isna() & family.notna()]
    columns = {
        "labels": own.fillna(family).fillna(""),
        "label_source": np.select(sources, ["engineer", "family"], "manifest"),
        "group": [links.get(name, name) for name in group],
        "split": first["stated_split"].mask(is_test, "test").fillna(""),
    }
    return pandas.DataFrame(columns, table.index, dtype="str")
