"""Paths and URLs, and replacing a file whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type Location = str | os.PathLike[str]


def is_local(location: str) -> bool:
    return "://" not in location


def absolute(location: Location) -> str:
    """One spelling for a place, which also holds on a worker with another working directory."""
    text = os.fspath(location).removeprefix("file://")
    return str(Path(text).expanduser().resolve()) if is_local(text) else text.rstrip("/")


def forbid_metadata_requests() -> None:
    """Keep S3 clients from asking the cloud-metadata address for keys, unless the user opts in."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then replaces `path`. A failure leaves `path` as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
