"""The site's settings."""

import os

type Location = str | os.PathLike[str]


def store_location(store: Location | None) -> str:
    """The store that a job uses: the one named, else `./prpd-store`."""
    return os.fspath(store or "prpd-store")
