"""Checkpoints of unfinished training: files beside a local store's commits, and no part of them."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from prpd_batch.locations import is_local, replacing
from prpd_batch.store.repository import Store

_FOLDER = "checkpoints"


def _file(store: Store, model_id: str) -> Path:
    """In a folder of its own, with any draft that a killed run left."""
    return Path(store.location, _FOLDER, model_id, "state")


def read_checkpoint(store: Store, model_id: str) -> bytes | None:
    file = _file(store, model_id)
    return file.read_bytes() if is_local(store.location) and file.exists() else None


def write_checkpoint(store: Store, model_id: str, state: bytes) -> None:
    """Replace the model's checkpoint whole. A store on S3 keeps none."""
    if not is_local(store.location):
        return
    with replacing(_file(store, model_id)) as draft, draft.open("wb") as file:
        file.write(state)
        file.flush()
        os.fsync(file.fileno())


def delete_checkpoints(store: Store, model_ids: Iterable[str]) -> None:
    """Only these: another run may still need its own."""
    if is_local(store.location):
        for model_id in model_ids:
            shutil.rmtree(_file(store, model_id).parent, ignore_errors=True)
        with suppress(OSError):
            Path(store.location, _FOLDER).rmdir()


def delete_abandoned_checkpoints(store: Store, idle: timedelta) -> None:
    """Those that no run has written to for this long."""
    if is_local(store.location):
        for path in Path(store.location, _FOLDER).glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > idle.total_seconds():
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
