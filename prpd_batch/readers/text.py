"""Pulse lists and count matrices as CSV, TSV or plain text."""

from collections.abc import Iterator, Mapping

from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.decoding import decode
from prpd_batch.readers.manifest import is_manifest
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret
from prpd_batch.readers.tabular.table import check_size


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    for path, file in files.items():
        if path[-4:].lower() in {".csv", ".tsv", ".txt"} and not is_manifest(path):
            yield (file,)


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    from prpd_batch.readers.tabular.delimited import read_table

    (file,) = files
    check_size(file.size)
    with open_file(file) as stream:
        table = read_table(decode(stream.read()))
    return interpret(table, entry)
