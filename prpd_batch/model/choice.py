"""A model for recordings that are in no store: the starter, a model file, or a store's."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from prpd_batch.errors import UsageError
from prpd_batch.locations import absolute, is_local
from prpd_batch.model.files import SUFFIX, load_model_file, load_starter
from prpd_batch.model.loaded import LoadedModel
from prpd_batch.pd.inputs import PREPROCESSING


class Choice(NamedTuple):
    model: LoadedModel
    is_checked: Callable[[str], bool]  # on the set-up of the recording with this hash


def choose_model(name: str | None, store: str, setup: str | None) -> Choice:
    """A file's set-up is `setup`, else that of the same pulses in the store, else unchecked."""
    if name and name.endswith(SUFFIX):
        file, model = load_model_file(Path(name))
        seen = {digest for hashes in file.hashes.values() for digest in hashes}
    elif stored := _from_store(name, store, setup):
        return stored
    else:
        model, seen = load_starter(), set()
    if setup:
        raise UsageError("Only a store knows where its models are checked. Leave out --setup.")
    if model.card.preprocessing != PREPROCESSING:
        raise UsageError(f"{name} has another preprocessing than this program. Train again.")
    return Choice(model, seen.__contains__)


def _from_store(name: str | None, store: str, setup: str | None) -> Choice | None:
    """Importing a store's libraries takes longer than a diagnosis, so it is first looked for."""
    if not name and is_local(location := absolute(store)) and not Path(location).exists():
        return None
    from prpd_batch.model.stored import stored_model

    found = stored_model(name, store, setup)
    return Choice(*found) if found else None
