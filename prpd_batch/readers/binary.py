"""PRPS as a raw binary array, under any name, which the manifest's `layout` describes."""

import math
import mimetypes
from collections.abc import Iterator, Mapping

import numpy as np

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import prps
from prpd_batch.readers.tabular.layout import parse_layout
from prpd_batch.readers.tabular.table import check_size

VERSION = 1
# A row for a whole folder is not meant for the notes and pictures in it.
_DOCUMENTS = {".md", ".log", ".ini", ".yaml", ".yml", ".db", ".docx", ".pptx", ".7z", ".gz"}
_DOCUMENTS |= {
    suffix for suffix, kind in mimetypes.MimeTypes().types_map[True].items() if "octet" not in kind
}


def is_described(layout: str) -> bool:
    return "shape" in layout


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    for path, file in files.items():
        if f".{path.rpartition('.')[2].lower()}" not in _DOCUMENTS:
            yield (file,)


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    (file,), layout = files, parse_layout(entry.layout)
    if not (layout.prps and layout.shape and layout.dtype):
        raise RejectedError(
            "bad_layout",
            "a raw binary file needs a `layout` such as: prps header=167 shape=3600x128 "
            "dtype=uint8 range=-55:0",
        )
    check_size(math.prod(layout.shape) * 8)
    size = math.prod(layout.shape) * layout.dtype.itemsize
    if file.size < layout.header + size:
        raise RejectedError(
            "partial_record",
            f"it has {file.size:,} bytes, but its `layout` needs {layout.header + size:,}. "
            "Is the copy finished?",
        )
    with open_file(file) as stream:
        head = stream.read(layout.header)
        cells = np.frombuffer(stream.read(size), layout.dtype).reshape(layout.shape)
    if head and not any(head) and not cells.any():
        raise RejectedError("zero_filled", "it holds nothing but zeros. Copy it again.")
    with np.errstate(invalid="ignore"):
        return prps.read(cells.astype(np.float64), layout, entry)
