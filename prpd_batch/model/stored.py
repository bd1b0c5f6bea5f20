"""A store's model for recordings that need not be in it, and its patterns for any model."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from prpd_batch.errors import UsageError
from prpd_batch.model.batches import Patterns
from prpd_batch.model.loaded import LoadedModel, load_model
from prpd_batch.model.setups import check_setups
from prpd_batch.pd.pulses import key_of_hash
from prpd_batch.store.models import STARTER, resolve_model
from prpd_batch.store.patterns import PATTERNS, pattern_rows, read_inputs
from prpd_batch.store.recordings import RECORDINGS, read_setups, stored_rows
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


def stored_model(
    name: str | None, store: str, setup: str | None
) -> tuple[LoadedModel, Callable[[str], bool]] | None:
    """The fields of a Choice, or None where the package's starter will do."""
    try:
        snapshot = Store(store).read()
        model_id = resolve_model(snapshot, name)
    except UsageError:  # there is no store, or it has no such model
        if name in (None, STARTER):
            return None
        raise
    checked = {check.setup: check.checked for check in check_setups(snapshot, model_id)}
    if setup and setup not in checked:
        raise UsageError(f"The store has no set-up {setup!r}. `prpd-batch models` lists them.")

    def is_checked(digest: str) -> bool:
        if setup:
            return checked[setup]
        same = stored_rows(snapshot, RECORDINGS.find(snapshot, "hash_key", [key_of_hash(digest)]))
        return any(checked[name] for name in read_setups(snapshot, same))

    return load_model(snapshot, model_id), is_checked


def stored_patterns(snapshot: Snapshot, recordings: ArrayLike) -> Patterns:
    rows = pattern_rows(snapshot, recordings)
    recording, window = PATTERNS.read(snapshot, ["recording", "window"], rows).to_numpy().T
    is_first = np.diff(recording, prepend=-1) != 0
    starts_window = is_first | (np.diff(window, prepend=-1) != 0)
    return Patterns(rows, is_first.cumsum() - 1, starts_window, partial(read_inputs, snapshot))
