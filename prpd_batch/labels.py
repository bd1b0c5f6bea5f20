"""Settles each recording's labels, group and split from its manifests, copies and engineers.

Each row of `recordings` keeps what its own manifest says in the `stated_*` columns. Rows with the
same pulses, in any archive and in any format, are settled together and get the same values.
"""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.pd.labels import labels_or_blank
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.recordings import RECORDINGS, key_of_hash, rows_in_state
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_SETTLED = ["labels", "label_source", "group", "split"]
STATED = ["stated_labels", "stated_group", "stated_split"]


def settle(snapshot: Snapshot, rows: ArrayLike) -> None:
    """Settle these rows again, and all others with the same pulses.

    Labels: an engineer's, else the manifests' if they agree, else those of the recording's family.
    Group: the stated one, joined to any other stated for the same pulses, else the asset.
    Split: `test` if any manifest says so.
    """
    record_statements(snapshot)
    keys = RECORDINGS.read(snapshot, ["hash_key", "same_pulses_key"])
    linked = keys[keys["same_pulses_key"] != 0].to_numpy()
    aliases: dict[int, int] = dict(linked.tolist())
    pulses = _pulses_keys(keys["hash_key"].to_numpy(), aliases)
    live = rows_in_state(snapshot, "stored", "copy")
    shared = live[pandas.Index(pulses[live]).duplicated(keep=False)]

    links = _linked_groups(RECORDINGS.read(snapshot, ["stated_group"], shared), pulses[shared])
    if links == snapshot.attrs(RECORDINGS.path).get("linked_groups"):
        live = live[np.isin(pulses[live], pulses[np.asarray(rows, np.int64)])]
    else:
        snapshot.set_attrs(RECORDINGS.path, {"linked_groups": links})
    table = RECORDINGS.read(snapshot, ["path", "asset", "state", *STATED, *_SETTLED], live)
    table = table.assign(pulses=pulses[live]).sort_values("state", kind="stable")
    settled = _settled(table, _feedback(snapshot, aliases), links)
    changed = settled[(settled != table[_SETTLED].astype("str")).any(axis=1)].sort_index()
    RECORDINGS.write(snapshot, changed.index, changed)


def record_statements(snapshot: Snapshot) -> None:
    """Fill the `stated_*` columns of a store that was written without them, once."""
    if snapshot.attrs(RECORDINGS.path).get("has_statements"):
        return
    table = RECORDINGS.read(snapshot, ["hash", "asset", "entry_key", *_SETTLED])
    given = FEEDBACK.read(snapshot, ["action", "hash", "previous"])
    previous = given[given["action"] == "label"].groupby("hash")["previous"].first()
    # Such a store overwrote the manifest's label, and cleared the digest when that was withdrawn.
    overwritten = (table["label_source"] == "engineer") | (table["entry_key"] == 0)
    labels = table["labels"].mask(overwritten, table["hash"].map(previous).fillna(""))
    stated = {
        "stated_labels": labels.map({text: labels_or_blank(text) for text in labels.unique()}),
        "stated_group": table["group"].mask(table["group"] == table["asset"], ""),
        "stated_split": table["split"],
    }
    RECORDINGS.write(snapshot, table.index, stated)
    snapshot.set_attrs(RECORDINGS.path, {"has_statements": True})


def _pulses_keys(hash_keys: NDArray[np.uint64], aliases: dict[int, int]) -> NDArray[np.uint64]:
    """One key for all forms of the same pulses."""
    keys = hash_keys.copy()
    aliased = np.isin(keys, np.fromiter(aliases, np.uint64))
    keys[aliased] = np.array([aliases[key] for key in keys[aliased].tolist()], np.uint64)
    return keys


def _linked_groups(table: pandas.DataFrame, pulses: NDArray[np.uint64]) -> dict[str, str]:
    """For each group that shares pulses with others, the first name among them all."""
    stated = table.assign(pulses=pulses)[table["stated_group"] != ""].drop_duplicates()
    stated = stated[stated["pulses"].duplicated(keep=False)]
    members: dict[str, set[str]] = {}
    for names in set(stated.groupby("pulses")["stated_group"].agg(frozenset)):
        joined = set(names).union(*(members.get(name, ()) for name in names))
        members |= dict.fromkeys(joined, joined)
    return {name: min(joined) for name, joined in members.items()}


def _feedback(snapshot: Snapshot, aliases: dict[int, int]) -> dict[str, dict[int, str]]:
    """The labels that stand, by action and by key of the pulses."""
    standing: dict[str, dict[int, str]] = {"label": {}, "family": {}}
    entries: Iterable[Any] = FEEDBACK.read(snapshot, ["action", "hash", "labels"]).to_numpy()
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
