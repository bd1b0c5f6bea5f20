"""The `models` group: weights as arrays, a card for each model, and which one is current."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.pd.pulses import key_of_hash
from prpd_batch.store.recordings import RECORDINGS, in_state
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import summarised
from prpd_batch.store.table import TEXT, Column, TableSchema

STARTER = "starter"  # the id of the model in the package


def _split_table(model_id: str) -> TableSchema:
    columns = {
        "hash": Column(TEXT, "hash of the recording"),
        "group": Column(TEXT, "its group at the time"),
        "role": Column(("train", "validation"), "what it was used for"),
    }
    return TableSchema(f"models/{model_id}/split", "member", columns)


def save_model(
    snapshot: Snapshot,
    model_id: str,
    card: Mapping[str, Any],
    weights: Mapping[str, NDArray[Any]],
    split: pandas.DataFrame,
) -> None:
    """`model_id` is `<kind>-<digest>`. The card gains `id` and `created`."""
    created = datetime.now(UTC).isoformat()
    snapshot.put(f"models/{model_id}", {}, {**card, "id": model_id, "created": created})
    snapshot.put(f"models/{model_id}/weights", weights, {})
    _split_table(model_id).append(snapshot, split[["hash", "group", "role"]])


def read_card(snapshot: Snapshot, model_id: str) -> dict[str, Any]:
    """As it is stored. `model.card.load_card` gives it typed."""
    return snapshot.attrs(f"models/{model_id}")


def read_weights(snapshot: Snapshot, model_id: str) -> dict[str, NDArray[Any]]:
    return snapshot.get(f"models/{model_id}/weights")


def read_split(snapshot: Snapshot, model_id: str) -> pandas.DataFrame:
    """`hash`, `group` and `role` of each recording that the model was fitted or validated on."""
    return _split_table(model_id).read(snapshot)


def rows_in_split(snapshot: Snapshot, model_id: str) -> NDArray[np.int64]:
    """The recordings with the content of one in the split: copies and replaced rows too."""
    split = _split_table(model_id)
    if not (stamps := split.stamps(snapshot)):
        return np.empty(0, np.int64)

    @cache
    def keys() -> NDArray[np.uint64]:
        return np.array(list(map(key_of_hash, split.array(snapshot, "hash"))), np.uint64)

    def members(rows: range) -> pandas.DataFrame:
        found = rows[0] + np.flatnonzero(
            np.isin(RECORDINGS.array(snapshot, "hash_key", rows), keys())
        )
        return pandas.DataFrame({"row": in_state(snapshot, found, "stored", "copy", "superseded")})

    found = summarised(
        snapshot, f"split_{model_id}", [RECORDINGS], members, {"row": "int64"}, stamps
    )
    return found["row"].to_numpy()


def model_ids(snapshot: Snapshot) -> list[str]:
    """Oldest first."""
    return sorted(snapshot.children("models"), key=lambda i: read_card(snapshot, i)["created"])


def current_model(snapshot: Snapshot) -> str | None:
    return snapshot.attrs("models").get("current")


def set_current_model(snapshot: Snapshot, model_id: str) -> None:
    snapshot.set_attrs("models", {"current": model_id})


def resolve_model(snapshot: Snapshot, name: str | None) -> str:
    """The model with this id, the newest of this kind, or by default the current one."""
    if name is None and (current := current_model(snapshot)):
        return current
    known = model_ids(snapshot)
    for model_id in reversed(known):
        if name in (model_id, model_id.partition("-")[0]):
            return model_id
    if name in (None, STARTER):
        command = f"score --model {name}" if name and known else "score"
        raise UsageError(f"There are no such diagnoses yet. Run `prpd-batch {command}` first.")
    choices = ", ".join(dict.fromkeys([STARTER, *known]))
    raise UsageError(f"There is no model {name!r}. Name one of {choices}, or `prpd-batch train`.")
