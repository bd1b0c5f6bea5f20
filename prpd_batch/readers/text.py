"""Tables as CSV, TSV or plain text, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator, Mapping
from io import BufferedIOBase

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.archive import most_unpacked
from prpd_batch.readers.decoding import decode_stream
from prpd_batch.readers.manifest import is_manifest
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret

VERSION = 2
SUFFIXES = (".csv", ".tsv", ".txt")


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    for path, file in files.items():
        if path.lower().removesuffix(".gz").endswith(SUFFIXES) and not is_manifest(path):
            yield (file,)


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    from prpd_batch.readers.tabular.delimited import read_tables  # and with it pandas

    (file,) = files
    if not file.size and not file.path.lower().endswith(".txt"):
        raise RejectedError("malformed", "it is empty. Is the copy finished?")
    with open_file(file) as stream:
        return interpret(read_tables(pieces_of(stream, file)), entry, file.path)


def pieces_of(stream: BufferedIOBase, file: File) -> Iterator[str]:
    if not file.path.lower().endswith(".gz"):
        yield from decode_stream(stream)
        return
    try:
        for piece in decode_stream(unpacked := gzip.GzipFile(fileobj=stream)):
            if unpacked.tell() > most_unpacked(file.size):
                raise RejectedError("too_large", "it expands too far to be read packed. Unpack it.")
            yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        message = f"it is not a whole gzip file ({error}). Is the copy finished?"
        raise RejectedError("malformed", message) from None
