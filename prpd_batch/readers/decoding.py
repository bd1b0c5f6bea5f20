"""Bytes to text, for the manifest and for recordings alike."""


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, in UTF-16 with its mark, or as Western Windows saves it."""
    from bs4 import UnicodeDammit

    encodings = ["utf-8", "cp1252", "latin-1"]
    return (UnicodeDammit(data, user_encodings=encodings).unicode_markup or "") if data else ""
