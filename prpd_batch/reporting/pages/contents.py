"""The recordings and images that an asset's page holds, and hands on to its next version."""

from contextlib import suppress
from typing import Any

import msgspec

from prpd_batch.reporting.pages.folder import digest


class Contents:
    """Each is a block of JSON in the page."""

    def __init__(self, last_page: bytes) -> None:
        self._views: dict[int, Any] = _block(last_page, "recordings", dict[int, msgspec.Raw])
        self._images: dict[str, Any] = _block(last_page, "images", dict[str, msgspec.Raw])
        self._last: dict[int, tuple[int, str]] = _block(last_page, "keys", dict[int, Any])
        self._keys: dict[int, tuple[int, str]] = {}  # what a view was made from, and its image
        self._by_source: list[str] = []

    def keep(self, row: int, key: int) -> bool:
        """Hold on to the last page's view of a recording, if that was made from the same."""
        was, image = self._last.get(row, (0, ""))
        self._keys[row] = key, image
        return key == was != 0 and row in self._views and image in self._images

    def put(self, row: int, view: object, image: str, by_source: str) -> None:
        """A new view, where `keep` had none."""
        self._views[row], self._keys[row] = view, (self._keys[row][0], image)
        self._by_source += [by_source] * bool(by_source)

    def image_name(self, *made_from: object) -> str:
        return digest(*made_from)

    def has(self, image: str) -> bool:
        return image in self._images

    def add(self, image: str, content: bytes) -> None:
        self._images[image] = content

    def blocks(self) -> dict[str, object]:
        """By their id. The images are in base64."""
        shown = [*(image for _, image in self._keys.values()), *self._by_source]
        return {
            "recordings": {row: self._views[row] for row in self._keys},
            "images": {image: self._images[image] for image in shown},
            "keys": self._keys,
        }


def _block(page: bytes, name: str, kind: Any) -> Any:
    opening = f'<script type="application/json" id="{name}">'.encode()
    with suppress(ValueError):
        start = page.index(opening) + len(opening)
        return msgspec.json.decode(memoryview(page)[start : page.index(b"<", start)], type=kind)
    return {}
