"""Bytes to text, for the manifest and for recordings alike."""

from charset_normalizer import from_bytes


def decode(data: bytes) -> str | None:
    """The text in a file that Excel or an instrument saved, or None if it holds none."""
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    return None if match is None else str(match)
