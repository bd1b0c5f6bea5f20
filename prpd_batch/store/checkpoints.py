"""Checkpoints of unfinished training: files beside a local store's commits, and no part of them."""

import os
import shutil
from pathlib import Path

from prpd_batch.locations import is_local, replacing
from prpd_batch.store.repository import Store


def _folder(store: Store) -> Path:
    return Path(store.location, "checkpoints")


def read_checkpoint(store: Store, model_id: str) -> bytes | None:
    file = _folder(store) / model_id
    return file.read_bytes() if is_local(store.location) and file.exists() else None


def write_checkpoint(store: Store, model_id: str, state: bytes) -> None:
    """Replace the model's checkpoint whole. A store on S3 keeps none."""
    if not is_local(store.location):
        return
    with replacing(_folder(store) / model_id) as draft, draft.open("wb") as file:
        file.write(state)
        file.flush()
        os.fsync(file.fileno())


def clear_checkpoints(store: Store) -> None:
    if is_local(store.location):
        shutil.rmtree(_folder(store), ignore_errors=True)
