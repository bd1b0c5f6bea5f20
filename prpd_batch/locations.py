"""Paths and URLs of archives and stores."""

import os
from pathlib import Path


def is_local(location: str) -> bool:
    return "://" not in location


def absolute(location: str | os.PathLike[str]) -> str:
    """One spelling for a place, which also holds on a worker with another working directory."""
    text = os.fspath(location).removeprefix("file://")
    return str(Path(text).expanduser().resolve()) if is_local(text) else text.rstrip("/")


def forbid_metadata_requests() -> None:
    """Keep S3 clients from asking the cloud-metadata address for keys, unless the user opts in."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
