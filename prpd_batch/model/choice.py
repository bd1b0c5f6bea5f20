"""A model for recordings that are in no store: the starter, a model file, or a store's."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from prpd_batch.errors import UsageError
from prpd_batch.model.files import SUFFIX, load_model_file
from prpd_batch.model.loaded import LoadedModel, load_model
from prpd_batch.model.setups import check_setups
from prpd_batch.model.starter import load_starter
from prpd_batch.pd.inputs import PREPROCESSING
from prpd_batch.store.models import STARTER, resolve_model
from prpd_batch.store.recordings import RECORDINGS, key_of_hash, read_setups, stored_rows
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


class Choice(NamedTuple):
    model: LoadedModel
    is_checked: Callable[[str], bool]  # on the set-up of the recording with this hash


def choose_model(name: str | None, store: str, setup: str | None) -> Choice:
    """A file's set-up is `setup`, else that of the same pulses in the store, else unchecked."""
    if name and name.endswith(SUFFIX):
        file, model = load_model_file(Path(name))
        seen = {digest for hashes in file.hashes.values() for digest in hashes}
    elif stored := _find_stored(name, store):
        return _from_store(*stored, setup)
    else:
        model, seen = load_starter(), set()
    if setup:
        raise UsageError("Only a store knows where its models are checked. Leave out --setup.")
    if model.card.preprocessing != PREPROCESSING:
        raise UsageError(f"{name} has another preprocessing than this program. Train again.")
    return Choice(model, seen.__contains__)


def _find_stored(name: str | None, store: str) -> tuple[Snapshot, str] | None:
    """None where the package's starter will do."""
    try:
        snapshot = Store(store).read()
        return snapshot, resolve_model(snapshot, name)
    except UsageError:  # there is no store, or it has no such model
        if name in (None, STARTER):
            return None
        raise


def _from_store(snapshot: Snapshot, model_id: str, setup: str | None) -> Choice:
    checked = {check.setup: check.checked for check in check_setups(snapshot, model_id)}
    if setup and setup not in checked:
        raise UsageError(f"The store has no set-up {setup!r}. `prpd-batch models` lists them.")

    def is_checked(digest: str) -> bool:
        if setup:
            return checked[setup]
        same = stored_rows(snapshot, RECORDINGS.find(snapshot, "hash_key", [key_of_hash(digest)]))
        return any(checked[name] for name in read_setups(snapshot, same))

    return Choice(load_model(snapshot, model_id), is_checked)
